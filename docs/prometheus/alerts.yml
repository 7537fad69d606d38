# Alert rules for the metrics of `scaleup autopilot --listen`. They expect its scrape job to be called scaleup.
groups:
  - name: scaleup
    rules:
      - alert: ScaleupAutopilotDown
        expr: up{job="scaleup"} == 0 or absent(up{job="scaleup"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Autopilot is not running, so nothing is repaired or backed up."

      - alert: ScaleupAutopilotStuck
        expr: time() - scaleup_autopilot_last_look_timestamp_seconds > 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Autopilot has not inspected {{ $labels.cluster }} for half an hour."

      - alert: ScaleupNeedsPerson
        expr: scaleup_autopilot_alarms > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Autopilot has left something in {{ $labels.cluster }} to a person. Its log gives the command."

      - alert: ScaleupRepairFailed
        expr: increase(scaleup_autopilot_failed_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A repair of {{ $labels.cluster }} has failed in the last hour."

      - alert: EtcdNoQuorum
        expr: scaleup_has_quorum == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has no quorum."

      - alert: EtcdUnhealthy
        expr: scaleup_healthy == 0
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} is still unhealthy, though autopilot has had time to repair it."

      - alert: EtcdNearQuota
        expr: scaleup_member_db_bytes / scaleup_member_quota_bytes > 0.9
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The database on {{ $labels.host }} has used over 90% of its quota."

      - alert: EtcdCertificateExpiring
        expr: scaleup_member_certificates_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A certificate on {{ $labels.host }} expires within two weeks."

      - alert: EtcdBackupStale
        expr: time() - scaleup_backup_timestamp_seconds > 1800
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has not been backed up for half an hour."

      - alert: EtcdBackupUnverified
        expr: scaleup_backup_verification_passed == 0 or time() - scaleup_backup_verification_timestamp_seconds > 2 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The backup of {{ $labels.cluster }} has failed its verification, or has had none for two days."
