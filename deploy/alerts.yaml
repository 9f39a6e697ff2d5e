# Prometheus alert rules. They expect the label "job" to tell one Millrace job from another; see docs/deploying.md.
groups:
  - name: millrace
    rules:
      - alert: MillraceJobDown
        expr: |
          count by (job) (present_over_time(millrace_commit_failures_total[1d]))
          unless sum by (job) (millrace_tasks{phase="running"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} runs no task."
          description: See whether its instances are up or restoring, and read their logs. A job that was retired alerts for a day.

      - alert: MillraceInstanceDown
        expr: up == 0 and on (job, instance) present_over_time(millrace_commit_failures_total[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} does not respond."
          description: Any other instances have taken its tasks. Its log says why it stopped.

      # An instance stays healthy while Kafka is unreachable, but cannot report its lag.
      - alert: MillraceKafkaUnreachable
        expr: |
          sum by (job, instance) (millrace_tasks{phase="running"}) > 0
          and on (job, instance) present_over_time(millrace_lag_records[1d])
          unless on (job, instance) millrace_lag_records
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} gets no response from Kafka."
          description: It resumes automatically when the brokers are reachable again. Its log has the error.

      # The threshold is on the value and not in "for", which would start again whenever the cause changed.
      - alert: MillraceTaskStalled
        expr: max by (job, stage, partition, cause) (millrace_task_stalled_seconds{cause!~"restoring|watermark_alignment|loading|blocked_output"}) > 120
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.job }} has made no progress for {{ $value | humanizeDuration }}: {{ $labels.cause }}."
          description: The job's dashboard, millrace status and the instance's log have the details.

      - alert: MillraceOutputBlocked
        expr: max by (job, stage) (millrace_task_stalled_seconds{cause="blocked_output"}) > 120
        labels: {severity: critical}
        annotations:
          summary: "An open transaction has blocked the consumers of an output of {{ $labels.job }} for {{ $value | humanizeDuration }}."
          description: The job's dashboard, millrace status and the instance's log have the partition and offset.

      - alert: MillraceTaskWaiting
        expr: max by (job, stage, partition, cause) (millrace_task_stalled_seconds{cause=~"restoring|watermark_alignment|loading"}) > 900
        labels: {severity: warning}
        annotations:
          summary: "Task {{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.job }} has waited for {{ $value | humanizeDuration }}: {{ $labels.cause }}."
          description: It resumes automatically once its state is restored, or the input that it waits for has caught up.

      # Lag is not zero when a job is idle, since a source's transaction markers count.
      - alert: MillraceStageStalled
        expr: |
          sum by (job, stage) (millrace_lag_records) > 1000
          and sum by (job, stage) (rate(millrace_operator_records_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.job }} has {{ $value | humanize }} records waiting, and commits none."
          description: MillraceTaskStalled and millrace status give the cause.

      - alert: MillraceLagGrowing
        expr: |
          sum by (job, stage) (millrace_lag_records) > 100000
          and sum by (job, stage) (millrace_lag_records) > sum by (job, stage) (millrace_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.job }} is {{ $value | humanize }} records behind, and the lag is growing."
          description: Find the bottleneck on the job's dashboard, and add instances or tasks.

      - alert: MillraceEventTimeBehind
        expr: max by (job, stage) (millrace_watermark_delay_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Event time in stage {{ $labels.stage }} of {{ $labels.job }} is {{ $value | humanizeDuration }} behind the clock."
          description: Windows and timers are waiting. The job's dashboard names the partition that holds them back.

      - alert: MillraceRecordsFailing
        expr: |
          sum by (job, stage) (increase(millrace_failed_records_total[10m]))
          - sum by (job, stage) (increase(millrace_late_records_total[10m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.job }} has dead-lettered {{ $value | humanize }} records in 10 minutes."
          description: They are in the dead-letter topic, unless the job reads its own failures.

      - alert: MillraceRecordsLate
        expr: sum by (job, stage) (rate(millrace_late_records_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Late records keep arriving at stage {{ $labels.stage }} of {{ $labels.job }}."
          description: Raise the source's disorder, or allow lateness.

      - alert: MillraceTimestampsInTheFuture
        expr: sum by (job, stage) (increase(millrace_skewed_records_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.job }} gets records with timestamps in the future."
          description: They do not move the watermark past the real time. Check the producers' clocks and units.

      - alert: MillraceCommitsFailing
        expr: |
          sum by (job, instance) (rate(millrace_commit_failures_total[5m]))
          / sum by (job, instance) (rate(millrace_commit_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the transactions of {{ $labels.instance }} in {{ $labels.job }} fail."
          description: Their input is reprocessed, and no data is lost. Check the brokers, and look for repeated rebalances.

      - alert: MillraceRestoreSlow
        expr: sum by (job, instance) (millrace_tasks{phase="restoring"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} has been restoring for 15 minutes."
          description: The keys of those tasks wait meanwhile. Keep state directories across restarts, or set -standbys.
