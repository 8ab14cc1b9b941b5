"""The consumer role: Kafka records into the store, each exactly once."""
