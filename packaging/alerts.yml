# Prometheus rules for a scrape job named ebbline. The thresholds are a start; set your own.
groups:
  - name: ebbline
    rules:
      - alert: EbblineDown
        expr: up{job="ebbline"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The broker does not answer." }
      - alert: EbblineDiskFull
        expr: ebbline_disk_full == 1
        labels: { severity: critical }
        annotations: { summary: "Producers are refused. `ebbline why` shows what holds the disk." }
      - alert: EbblineDiskFilling
        expr: predict_linear(ebbline_free_bytes[30m], 4 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "At this rate the disk is full within four hours." }
      - alert: EbblineDamage
        expr: ebbline_damaged_files > 0
        labels: { severity: critical }
        annotations: { summary: "Stored data has failed its checksum. `ebbline dump --verify` names it." }
      - alert: EbblineBackupOld
        expr: time() - (ebbline_last_backup_timestamp_seconds > 0) > 2 * 86400
        labels: { severity: warning }
        annotations: { summary: "The last backup is more than two days old." }
      - alert: EbblineBucketFailing
        expr: ebbline_bucket_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Requests to the bucket fail. `ebbline why` gives the reason." }
      - alert: EbblineUploadsBehind
        expr: min_over_time(ebbline_unuploaded_bytes[5m]) > 256 * 1024 * 1024
        labels: { severity: warning }
        annotations: { summary: "Losing the disk now would cost more than 256 MiB." }
      - alert: EbblineShardUnserved
        expr: ebbline_unserved_shards > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A shard is open on no node. `ebbline cluster status` gives the reason." }
      - alert: EbblineEtcdFailing
        expr: ebbline_etcd_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The node has no lease in etcd. Messages flow, but no node that dies is replaced." }
      - alert: EbblineMetadataOutdated
        expr: ebbline_metadata_outdated == 1
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "etcd is older than the shards, so nothing is released until `ebbline cluster resume`." }
      - alert: EbblineSlowCommits
        expr: histogram_quantile(0.99, rate(ebbline_commit_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One commit in 100 takes more than 100 ms." }
      - alert: EbblineBacklogWithoutConsumer
        expr: pulsar_subscription_back_log_no_delayed > 0 and pulsar_subscription_consumers_count == 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Nobody consumes {{ $labels.subscription }} on {{ $labels.topic }}." }
      - alert: EbblineTopicHeldBack
        expr: ebbline_withheld_messages > 0 and on (instance, topic) changes(pulsar_txn_tb_committed_total[30m]) == 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "An open transaction holds {{ $labels.topic }} back; `ebbline why` names it." }
      - alert: EbblineDeadLetters
        expr: increase(ebbline_dead_lettered_messages_total[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.subscription }} on {{ $labels.topic }} has new dead letters." }
