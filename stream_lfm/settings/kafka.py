"""How to reach Kafka, and how the topic is read."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from stream_lfm.errors import UsageError
from stream_lfm.settings.option import option

_RECORDS_PER_WRITE = 100_000  # bounds a worker's memory, and how long one script holds Redis


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    kafka_servers: str | None = option(None, "Kafka bootstrap servers, separated by commas.")
    topic: str = option("ratings", "Topic that holds the events.")
    topic_partitions: int = option(
        6, "Partitions of a topic that has to be created.", minimum=1, maximum=10_000
    )
    dead_letter_topic: str | None = option(None, "Topic that gets a copy of each record set aside.")
    kafka_group: str | None = option(None, "Consumer group; unset means stream-lfm.NAMESPACE.TOPIC.STORE_ID.")
    kafka_session_timeout: float = option(
        10.0, "How long a silent worker keeps its partitions.", duration=True, minimum=1, maximum=1800
    )
    max_batch: int = option(
        10_000_000, "About how many records a worker takes in at most before it starts solving.", minimum=1
    )
    allow_compaction: bool = option(False, "Read on when compaction removed records before they were read.")
    stop_if_unreadable: bool = option(True, "Stop if the first records of a topic all fail.")
    sample_hits: bool = option(
        True, "Let workers measure the live hit rate, for which each holds a copy of the serving model."
    )
    kafka_tls: bool = option(False, "Speak TLS to Kafka; giving a CA or certificate file implies it.")
    kafka_ca_file: str | None = option(None, "PEM file of the brokers' CA; unset means the system's.")
    kafka_cert_file: str | None = option(None, "PEM file of the client certificate.")
    kafka_key_file: str | None = option(None, "PEM file of the client key, if not in the certificate file.")
    kafka_key_password: str | None = option(None, "Password of the client key.", secret=True)
    kafka_username: str | None = option(None, "SASL user name or OAuth client id; giving one turns SASL on.")
    kafka_password: str | None = option(None, "SASL password or OAuth client secret.", secret=True)
    kafka_sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"
    ] = option("PLAIN", "SASL mechanism.")
    kafka_oauth_url: str | None = option(None, "Token endpoint, for OAUTHBEARER.")
    kafka_oauth_scope: str | None = option(None, "Scope to ask the token endpoint for.")
    kafka_oauth_extensions: dict[str, str] = option({}, "SASL extensions for OAUTHBEARER.")  # noqa: RUF009
    kafka_options: dict[str, Any] = option(  # noqa: RUF009
        {}, "Further options for kafka-python's clients, such as client_rack=a.", secret=True
    )

    @property
    def records_per_write(self) -> int:
        return min(self.max_batch, _RECORDS_PER_WRITE)

    def check(self) -> None:
        for name, topic in (("topic", self.topic), ("dead_letter_topic", self.dead_letter_topic)):
            if topic is not None and not re.fullmatch(r"(?!\.\.?$)[\w.-]{1,249}", topic, re.ASCII):
                raise UsageError(f"{name}: {topic!r} must be 1 to 249 letters, digits, '.', '_' or '-'")
        if self.dead_letter_topic == self.topic:
            raise UsageError("dead_letter_topic must differ from topic, or rejects would circle forever")
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise UsageError("kafka_username and kafka_password must be set together")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise UsageError("kafka_key_file needs kafka_cert_file")
        if self.kafka_sasl_mechanism == "OAUTHBEARER":
            if not (self.kafka_username and re.match("https?://", self.kafka_oauth_url or "")):
                raise UsageError(
                    "OAUTHBEARER needs kafka_oauth_url, starting with https:// or http://, "
                    "and the client's id and secret as kafka_username and kafka_password"
                )
        elif self.kafka_oauth_url:
            raise UsageError("kafka_oauth_url needs kafka_sasl_mechanism=OAUTHBEARER")
