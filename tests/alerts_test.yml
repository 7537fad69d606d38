# promtool runs this against docs/prometheus/alerts.yml.
rule_files: [../docs/prometheus/alerts.yml]
tests:
  - name: a cluster that is repaired within minutes raises no alert
    interval: 1m
    input_series:
      - {series: 'up{job="scaleup"}', values: 1x60}
      - {series: 'scaleup_autopilot_last_look_timestamp_seconds{cluster="a"}', values: 0+60x60}
      - {series: 'scaleup_autopilot_alarms{cluster="a"}', values: 0x60}
      - {series: 'scaleup_autopilot_failed_repairs_total{cluster="a"}', values: 0x60}
      - {series: 'scaleup_has_quorum{cluster="a"}', values: 1x60}
      - {series: 'scaleup_healthy{cluster="a"}', values: 1x30 0x10 1x20}
      - {series: 'scaleup_member_db_bytes{host="h1"}', values: 50x60}
      - {series: 'scaleup_member_quota_bytes{host="h1"}', values: 100x60}
      - {series: 'scaleup_member_certificates_expiry_timestamp_seconds{host="h1"}', values: 9000000x60}
      - {series: 'scaleup_backup_timestamp_seconds{cluster="a"}', values: 0+60x60}
      - {series: 'scaleup_backup_verification_passed{cluster="a"}', values: 1x60}
      - {series: 'scaleup_backup_verification_timestamp_seconds{cluster="a"}', values: 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: each alert fires for its own fault
    interval: 1m
    input_series:
      - {series: 'up{job="scaleup"}', values: 0x60}
      - {series: 'scaleup_autopilot_last_look_timestamp_seconds{cluster="a"}', values: 0x60}
      - {series: 'scaleup_autopilot_alarms{cluster="a"}', values: 1x60}
      - {series: 'scaleup_autopilot_failed_repairs_total{cluster="a"}', values: 0x30 1x30}
      - {series: 'scaleup_has_quorum{cluster="a"}', values: 0x60}
      - {series: 'scaleup_healthy{cluster="a"}', values: 0x60}
      - {series: 'scaleup_member_db_bytes{host="h1"}', values: 95x60}
      - {series: 'scaleup_member_quota_bytes{host="h1"}', values: 100x60}
      - {series: 'scaleup_member_certificates_expiry_timestamp_seconds{host="h1"}', values: 90000x60}
      - {series: 'scaleup_backup_timestamp_seconds{cluster="a"}', values: 0x60}
      - {series: 'scaleup_backup_verification_passed{cluster="a"}', values: 0x60}
      - {series: 'scaleup_backup_verification_timestamp_seconds{cluster="a"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="ScaleupAutopilotDown"}', value: 1}
          - {labels: '{alertname="ScaleupAutopilotStuck"}', value: 1}
          - {labels: '{alertname="ScaleupNeedsPerson"}', value: 1}
          - {labels: '{alertname="ScaleupRepairFailed"}', value: 1}
          - {labels: '{alertname="EtcdNoQuorum"}', value: 1}
          - {labels: '{alertname="EtcdUnhealthy"}', value: 1}
          - {labels: '{alertname="EtcdNearQuota"}', value: 1}
          - {labels: '{alertname="EtcdCertificateExpiring"}', value: 1}
          - {labels: '{alertname="EtcdBackupStale"}', value: 1}
          - {labels: '{alertname="EtcdBackupUnverified"}', value: 1}
