global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stream-lfm
    authorization:
      credentials_file: /run/secrets/read_api_key
    # Compose's DNS gives one address for each replica of a service.
    dns_sd_configs:
      - names: [api, consumer, retrainer]
        type: A
        port: 8000
        refresh_interval: 15s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: role
