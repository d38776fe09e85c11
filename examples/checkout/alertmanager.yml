route:
  receiver: narrows
  group_by: [alertname, service]
  group_wait: 1s
  group_interval: 2s
  repeat_interval: 4s # A repeat is harmless: it gets the run that the alert already has.

receivers:
  - name: narrows
    webhook_configs:
      - url: http://127.0.0.1:8000/api/v1/alertmanager/incident_response
        send_resolved: false
        http_config:
          authorization:
            credentials_file: narrows.token # From: narrows token add alertmanager
