groups:
  - name: checkout
    rules:
      # The alert and the job's check both read this, so they cannot disagree about what an error is.
      - record: region:http_errors:ratio_rate10s
        expr: >
          sum by (service, region) (rate(http_requests_total{code=~"5.."}[10s]))
          / sum by (service, region) (rate(http_requests_total[10s]))

      # The label `service` becomes the job's parameter of that name.
      - alert: HighErrorRate
        expr: max by (service) (region:http_errors:ratio_rate10s) >= 0.01
        for: 3s
