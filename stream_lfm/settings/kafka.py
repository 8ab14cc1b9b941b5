"""How to reach Kafka."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    kafka_servers: str | None = option(None, "Kafka bootstrap servers, separated by commas.")
    topic: str = option("ratings", "Topic that holds the events.")
