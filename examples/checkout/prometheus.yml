# The intervals are short so that the example is quick to watch.
global:
  scrape_interval: 1s
  evaluation_interval: 1s

rule_files: [rules.yml]

scrape_configs:
  - job_name: checkout
    static_configs:
      - targets: ["127.0.0.1:8101"]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
