"""Our settings as kafka-python's options."""

import ssl
from typing import Any

from stream_lfm.errors import UsageError
from stream_lfm.settings.kafka import KafkaSettings

Address = tuple[str, int]


def bootstrap_addresses(settings: KafkaSettings) -> list[Address]:
    servers = [server.strip() for server in (settings.kafka_servers or "").split(",") if server.strip()]
    if not servers:
        raise UsageError(
            "No Kafka is configured: give --kafka-servers or set STREAM_LFM_KAFKA_SERVERS "
            "(`stream-lfm services` runs a local one)."
        )
    return [_address(server) for server in servers]


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    """Options that every kafka-python client and connection takes."""
    tls = _tls_context(settings)
    options: dict[str, Any] = {
        "bootstrap_servers": [
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            for host, port in bootstrap_addresses(settings)
        ],
        "client_id": "stream-lfm",
        "security_protocol": "SSL" if tls else "PLAINTEXT",
        "ssl_context": tls,
    }
    if settings.kafka_username:
        options |= {
            "security_protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT",
            "sasl_mechanism": settings.kafka_sasl_mechanism,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password,
        }
    return options


def _address(server: str) -> Address:
    host, colon, port = server.rpartition(":")
    if not colon:
        return server, 9092
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise UsageError(f"kafka_servers: {server!r} is not HOST:PORT.")
    return host.strip("[]"), int(port)


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    if not (settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError as error:
        raise UsageError(f"kafka_ca_file: cannot read {settings.kafka_ca_file}: {error}") from None
    if settings.kafka_cert_file:
        try:
            # An empty password, unlike None, keeps OpenSSL from prompting for one.
            context.load_cert_chain(
                settings.kafka_cert_file, settings.kafka_key_file, settings.kafka_key_password or ""
            )
        except OSError as error:
            raise UsageError(
                f"kafka_cert_file: cannot read {settings.kafka_cert_file} and its key "
                f"(see kafka_key_file and kafka_key_password): {error}"
            ) from None
    return context
