# The whole system on one machine. Write .env first: see docs/deployment.md.
name: stream-lfm

x-settings: &settings
  STREAM_LFM_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  STREAM_LFM_KAFKA_SERVERS: kafka:19092
  STREAM_LFM_FEEDBACK: ${FEEDBACK:-}
  STREAM_LFM_HOST: 0.0.0.0
  STREAM_LFM_READ_API_KEY: ${READ_API_KEY:?set it in .env}

x-role: &role
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 90s

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:8.8.0
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --rdbcompression, "no", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD}"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 120s

  consumer:
    <<: *role
    command: [consume]
    environment:
      <<: *settings
      STREAM_LFM_METRICS_PORT: 8000

  retrainer:
    <<: *role
    command: [retrain, --every, 1h]
    environment:
      <<: *settings
      STREAM_LFM_METRICS_PORT: 8000

  api:
    <<: *role
    command: [serve]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *settings
      STREAM_LFM_PORT: 8000
      STREAM_LFM_API_KEY: ${API_KEY:?set it in .env}

  demo-stream:
    <<: *role
    profiles: [demo]
    command: [demo, --publish-only]
    restart: "no"
    healthcheck: { disable: true }
    environment:
      STREAM_LFM_KAFKA_SERVERS: kafka:19092

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [read_api_key]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: { condition: service_healthy }
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/stream-lfm.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/stream-lfm.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/stream-lfm.json:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s

secrets:
  read_api_key:
    environment: READ_API_KEY

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
