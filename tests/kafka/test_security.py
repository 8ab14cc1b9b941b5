"""TLS and SASL against a broker of our own."""

from contextlib import suppress
from dataclasses import replace

import pytest
from kafka.admin import UserScramCredentialUpsertion

from stream_lfm.errors import StreamLfmError
from stream_lfm.kafka.group import Member
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.topic import Topic
from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.settings import Settings
from tests.support import kafka
from tests.support.servers import started
from tests.support.tools import certificate
from tests.support.waiting import wait_until

PASSWORD = "correct-horse"
MODULES = "org.apache.kafka.common.security"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    """Working settings for each way of logging in."""
    folder = tmp_path_factory.mktemp("secure-kafka")
    cert, key = certificate(folder, "broker", "-nodes")
    client_cert, client_key = certificate(folder, "client", "-passout", f"pass:{PASSWORD}")
    (folder / "keystore.pem").write_text(key.read_text() + cert.read_text())
    ports = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    config = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(client_cert),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
    }
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        plain = f'{MODULES}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
        config[f"{listener}.plain.sasl.jaas.config"] = plain
        for name in SCRAM:
            config[f"{listener}.{name.lower()}.sasl.jaas.config"] = (
                f"{MODULES}.scram.ScramLoginModule required;"
            )

    def on(protocol, **values):
        return Settings(kafka_servers=f"{HOST}:{ports[protocol]}", topic_partitions=1, **values)

    with started(KafkaServer(folder / "broker", config, listeners=ports)) as server:
        login, trust = {"kafka_username": "ann", "kafka_password": PASSWORD}, {"kafka_ca_file": str(cert)}
        ways = {
            "certificate": on(
                "SSL",
                **trust,
                kafka_cert_file=str(client_cert),
                kafka_key_file=str(client_key),
                kafka_key_password=PASSWORD,
            ),
            "PLAIN": on("SASL_SSL", **login, **trust),
            SCRAM[0]: on("SASL_PLAINTEXT", **login, kafka_sasl_mechanism=SCRAM[0]),
            SCRAM[1]: on("SASL_SSL", **login, **trust, kafka_sasl_mechanism=SCRAM[1]),
        }
        with kafka.admin(Settings(kafka_servers=server.servers)) as admin:
            for name in SCRAM:
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ann", name, PASSWORD)])
        wait_until(lambda: can_log_in(ways[SCRAM[1]]))
        yield ways


def can_log_in(settings):
    with Topic(settings) as topic, suppress(StreamLfmError):
        topic.layout()
        return True


@pytest.mark.parametrize("way", ["certificate", "PLAIN", *SCRAM])
def test_publishing_reading_and_joining(ways, way):
    settings = replace(ways[way], topic=way)
    with Publisher(settings) as publisher:
        publisher.send([b"k"], [b"hello"])
    assert kafka.read_all(settings)[0].values == [b"hello"]
    member = Member(settings)
    try:
        assert wait_until(member.partitions) == {0}
    finally:
        member.leave()


@pytest.mark.parametrize(
    ("way", "mistake", "advice"),
    [
        ("PLAIN", {"kafka_password": "wrong-secret"}, "refused the login"),
        (SCRAM[1], {"kafka_password": "wrong-secret"}, "refused the login"),
        ("PLAIN", {"kafka_ca_file": None, "kafka_tls": True}, "kafka_ca_file"),
        ("PLAIN", {"kafka_ca_file": None}, "kafka_tls"),
        ("PLAIN", {"kafka_username": None, "kafka_password": None}, "login"),
        (SCRAM[0], {"kafka_tls": True}, "TLS"),
        ("certificate", {"kafka_cert_file": None, "kafka_key_file": None}, "certificate"),
        ("certificate", {"kafka_key_password": None}, "kafka_key_password"),
    ],
)
def test_a_mistake_is_named(ways, way, mistake, advice):
    with pytest.raises(StreamLfmError, match=advice) as raised, Topic(replace(ways[way], **mistake)) as topic:
        topic.layout()
    assert PASSWORD not in str(raised.value) and "wrong-secret" not in str(raised.value)
