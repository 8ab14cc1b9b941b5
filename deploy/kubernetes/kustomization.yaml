# Needs your own Redis and Kafka, and a Secret named stream-lfm: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - api.yaml
  - consumer.yaml
  - retrain.yaml

labels:
  - pairs:
      app.kubernetes.io/name: stream-lfm
    includeSelectors: true

images:
  - name: stream-lfm
    newTag: 0.1.0

configMapGenerator:
  - name: stream-lfm
    literals:
      - STREAM_LFM_KAFKA_SERVERS=kafka:9092
      - STREAM_LFM_TOPIC=ratings
      - STREAM_LFM_HOST=0.0.0.0
      - STREAM_LFM_LOG_FORMAT=json
