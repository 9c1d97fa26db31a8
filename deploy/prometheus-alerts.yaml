# Name this file under rule_files. TandemDown expects the scrape job to be called "tandem".
groups:
  - name: tandem
    rules:
      - alert: TandemDown
        expr: up{job="tandem"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The Tandem agent at {{ $labels.instance }} does not answer.
          description: Look at its log, and start it. It carries on from its checkpoint.
      - alert: TandemStopped
        expr: tandem_state{state="stopped"} == 1
        labels: { severity: critical }
        annotations:
          summary: Pipeline {{ $labels.pipeline }} has stopped.
          description: tandem status gives the cause and the next step.
      - alert: TandemShardDown
        expr: tandem_shard_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Shard {{ $labels.shard }} of pipeline {{ $labels.pipeline }} is not being written.
          description: tandem status names the server that fails.
      - alert: TandemLogRunningOut
        expr: tandem_log_left_seconds < tandem_lag_seconds
        labels: { severity: critical }
        annotations:
          summary: The source may purge log that {{ $labels.pipeline }} needs in {{ $value | humanizeDuration }}.
          description: Raise binlog_expire_logs_seconds on the source until Tandem has caught up.
      - alert: TandemLagHigh
        expr: tandem_lag_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Pipeline {{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind.
          description: Lag by stage shows whether the time goes to the source, the queue or the target.
      - alert: TandemBreakerOpen
        expr: tandem_breaker_open == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Checks of {{ $labels.database }} are suspended.
          description: Bring that server back. The checks are then made up.
      - alert: TandemMismatches
        expr: increase(tandem_checks_total{result="mismatched"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The delayed check found wrong rows in pipeline {{ $labels.pipeline }}.
          description: See them with tandem dlq list, and find out what else writes to the target.
      - alert: TandemChecksBehind
        expr: tandem_check_behind_seconds > 900
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Checks of pipeline {{ $labels.pipeline }} run {{ $value | humanizeDuration }} late.
          description: They wait for the stream and for open breakers. If neither is the cause, the servers read slowly.
      - alert: TandemDlqOld
        expr: tandem_dlq_oldest_age_seconds > 3600
        labels: { severity: warning }
        annotations:
          summary: A row of pipeline {{ $labels.pipeline }} has been in the DLQ for {{ $value | humanizeDuration }}.
          description: tandem dlq show tells why it is not mended.
      - alert: TandemMuchParked
        expr: tandem_tables_much_parked > 0
        labels: { severity: critical }
        annotations:
          summary: A large share of a table of pipeline {{ $labels.pipeline }} is in the DLQ.
          description: tandem status names the table, and tandem dlq list tells why.
      - alert: TandemColumnsUncopied
        expr: tandem_columns_uncopied > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Pipeline {{ $labels.pipeline }} does not copy some of the source's columns.
          description: tandem verify prints the ALTER TABLE to run on the target.
      - alert: TandemProofOverdue
        expr: tandem_tables_proof_overdue > 0
        labels: { severity: warning }
        annotations:
          summary: Some tables of pipeline {{ $labels.pipeline }} have not been proved equal in time.
          description: Run tandem verify, and do what its report says.
      - alert: TandemRepairBraked
        expr: tandem_repair_braked_tables > 0
        labels: { severity: warning }
        annotations:
          summary: Automatic repair of pipeline {{ $labels.pipeline }} waits for approval.
          description: Check that the source is the right server, then run tandem repair PIPELINE approve.
      - alert: TandemNeedsPerson
        expr: tandem_alerts > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Pipeline {{ $labels.pipeline }} needs a person.
          description: tandem status gives each cause and its next step.
