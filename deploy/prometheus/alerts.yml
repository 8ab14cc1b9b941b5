# Store-wide metrics are reported by every process, hence `max by (job)`. Give each namespace its own job.
groups:
  - name: stream-lfm
    rules:
      - alert: StreamLfmProcessDown
        expr: up{job=~"stream-lfm.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: StreamLfmProcessMissing
        # A stopped container leaves DNS or pod discovery, so its `up` ends rather than turning 0.
        # The median keeps a rollout's extra pod from counting; after scaling down it clears within the hour.
        expr: >-
          quantile_over_time(0.5, (count by (job, role) (up{job=~"stream-lfm.*"}))[2h:1m])
          > (count by (job, role) (up{job=~"stream-lfm.*"})
          or 0 * count by (job, role) (last_over_time(up{job=~"stream-lfm.*"}[2h])))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Fewer {{ $labels.role }} processes are running than in the last two hours."

      - alert: StreamLfmNotScraped
        expr: absent(stream_lfm_redis_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No stream-lfm process is being scraped.

      - alert: StreamLfmRedisDown
        expr: min by (job) (stream_lfm_redis_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis does not answer. Lookups get 503, and events wait in Kafka.

      - alert: StreamLfmKafkaDown
        expr: min by (job) (stream_lfm_kafka_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Kafka does not answer. Lookups work, but new events are refused.

      - alert: StreamLfmNoConsumer
        expr: max by (job) (stream_lfm_consumers) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No consumer is running. If one stopped by itself, its last log line says why.

      - alert: StreamLfmConsumerWaiting
        expr: stream_lfm_consumer_ready == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is waiting for Kafka or Redis, or Redis is full."

      - alert: StreamLfmLagging
        expr: max by (job) (stream_lfm_lag_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Recommendations are {{ $value | humanizeDuration }} behind. Add consumers."

      - alert: StreamLfmNearRetention
        expr: min by (job) (stream_lfm_retention_headroom_seconds and stream_lfm_lag_seconds > 60) < 6 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Kafka may delete unread events in {{ $value | humanizeDuration }}. Raise its retention."

      - alert: StreamLfmManyRejects
        expr: >-
          sum by (job) (rate(stream_lfm_rejects_total[10m]))
          > 0.01 * sum by (job) (rate(stream_lfm_events_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of records are set aside. `stream-lfm rejects` says why.

      - alert: StreamLfmRetrainOverdue
        # An idle store is not retrained, so the age counts only while events have waited all that time.
        expr: >-
          max by (job) (stream_lfm_generation_age_seconds) > 3600
          and max by (job) (stream_lfm_events_since_retrain) > 0
        for: 5h
        labels: { severity: warning }
        annotations:
          summary: Events have waited five hours for a retrain.

      - alert: StreamLfmRetrainRefused
        expr: max by (job) (stream_lfm_retrain_refused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last retrain was not promoted. The previous generation keeps serving.

      - alert: StreamLfmListsWorse
        expr: >-
          sum by (job) (increase(stream_lfm_live_hits_total[1h]))
          / (sum by (job) (increase(stream_lfm_live_lists_total[1h])) > 1000)
          < 0.7 * sum by (job) (increase(stream_lfm_live_hits_total[1d] offset 1h))
          / sum by (job) (increase(stream_lfm_live_lists_total[1d] offset 1h))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The lists' hit rate is over 30% below that of the day before. `stream-lfm quality` shows it.

      - alert: StreamLfmHttpErrors
        expr: >-
          sum by (job) (rate(stream_lfm_http_requests_total{status=~"5.."}[5m]))
          > 0.01 * sum by (job) (rate(stream_lfm_http_requests_total[5m]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of requests fail.

      - alert: StreamLfmSlowRequests
        expr: histogram_quantile(0.99, sum by (job, le) (rate(stream_lfm_http_request_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slowest 1% of requests take over {{ $value | humanizeDuration }}."
