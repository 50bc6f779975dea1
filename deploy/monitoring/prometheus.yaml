# List every coordinator, and no node: a node's figures reach Prometheus through its coordinators.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # The alert for a coordinator that is down looks for this name.
  - job_name: lazaret
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # For a coordinator with keys, and for one with --tls-cert:
    # authorization:
    #   credentials_file: /etc/prometheus/lazaret-metrics.key
    # scheme: https
