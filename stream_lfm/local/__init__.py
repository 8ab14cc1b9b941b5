"""Redis and Kafka on this machine, with no Docker and no root."""
