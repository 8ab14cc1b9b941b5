"""TLS and SASL against a broker of our own."""

import json
import socket
import ssl
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kafka.admin import UserScramCredentialUpsertion

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.kafka.clients import security_options
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.kafka.reader import GroupMember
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


class TokenEndpoint(BaseHTTPRequestHandler):
    """Gives unsigned tokens, which the broker's built-in validator takes."""

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        known = self.headers["Authorization"] == "Basic " + b64encode(f"ann:{PASSWORD}".encode()).decode()
        claims = {"sub": "ann", "iat": time.time(), "exp": time.time() + 600}
        parts = [urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims)]
        token = ".".join([*parts, ""]).replace("=", "")
        self.send_response(200 if known and form == b"grant_type=client_credentials&scope=events" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token, "expires_in": 600}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def token_url():
    with HTTPServer((HOST, 0), TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}/token"
        server.shutdown()


@pytest.fixture(scope="module")
def ways(tmp_path_factory, token_url):
    """Working settings for each way of logging in."""
    folder = tmp_path_factory.mktemp("secure-kafka")
    authority, authority_key = certificate(folder, "authority", "-nodes")
    cert, key = certificate(folder, "broker", "-nodes", "-CA", authority, "-CAkey", authority_key)
    client_cert, client_key = certificate(folder, "client", "-passout", f"pass:{PASSWORD}")
    (folder / "keystore.pem").write_text(key.read_text() + cert.read_text())
    ports = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    config = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "keystore.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(client_cert),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", "OAUTHBEARER", *SCRAM]),
    }
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        plain = f'{MODULES}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
        config[f"{listener}.plain.sasl.jaas.config"] = plain
        config[f"{listener}.oauthbearer.sasl.jaas.config"] = (
            f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        )
        for name in SCRAM:
            config[f"{listener}.{name.lower()}.sasl.jaas.config"] = (
                f"{MODULES}.scram.ScramLoginModule required;"
            )

    def on(protocol, **values):
        return Settings(kafka_servers=f"{HOST}:{ports[protocol]}", topic_partitions=1, **values)

    with started(KafkaServer(folder / "broker", config, listeners=ports)) as server:
        login, trust = (
            {"kafka_username": "ann", "kafka_password": PASSWORD},
            {"kafka_ca_file": str(authority)},
        )
        ways = {
            "certificate": on(
                "SSL",
                **trust,
                kafka_cert_file=str(client_cert),
                kafka_key_file=str(client_key),
                kafka_key_password=PASSWORD,
            ),
            "PLAIN": on("SASL_SSL", **login, **trust),
            "OAUTHBEARER": on(
                "SASL_SSL",
                **login,
                **trust,
                kafka_sasl_mechanism="OAUTHBEARER",
                kafka_oauth_url=token_url,
                kafka_oauth_scope="events",
                kafka_oauth_extensions={"logicalCluster": "one"},
            ),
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
        topic.metadata()
        return True


@pytest.mark.parametrize("way", ["certificate", "PLAIN", "OAUTHBEARER", *SCRAM])
def test_publishing_reading_and_joining(ways, way):
    settings = replace(ways[way], topic=way)
    with Publisher(settings) as publisher:
        publisher.send([b"k"], [b"hello"])
    assert kafka.read_all(settings)[0].values == [b"hello"]
    member = GroupMember(settings, "id")
    try:
        assert wait_until(member.partitions) == {0}
    finally:
        member.close()


@pytest.mark.parametrize(
    ("way", "mistake", "advice"),
    [
        ("PLAIN", {"kafka_password": "wrong-secret"}, "refused the login"),
        (SCRAM[1], {"kafka_password": "wrong-secret"}, "refused the login"),
        ("OAUTHBEARER", {"kafka_password": "wrong-secret"}, "kafka_oauth_url refused the login"),
        ("PLAIN", {"kafka_ca_file": None, "kafka_tls": True}, "kafka_ca_file"),
        ("PLAIN", {"kafka_ca_file": None}, "kafka_tls"),
        ("PLAIN", {"kafka_username": None, "kafka_password": None}, "login"),
        (SCRAM[0], {"kafka_tls": True}, "TLS"),
        ("certificate", {"kafka_cert_file": None, "kafka_key_file": None}, "certificate"),
        ("certificate", {"kafka_key_password": None}, "kafka_key_password"),
    ],
)
def test_a_mistake_is_named(ways, way, mistake, advice):
    settings = replace(ways[way], **mistake)
    with pytest.raises(StreamLfmError, match=advice) as raised, Topic(settings, timeout=2) as topic:
        topic.metadata()
    assert PASSWORD not in str(raised.value) and "wrong-secret" not in str(raised.value)


def test_a_tls_handshake_that_is_never_answered_is_an_outage():
    with socket.create_server((HOST, 0)) as frozen:
        settings = Settings(kafka_servers=f"{HOST}:{frozen.getsockname()[1]}", kafka_tls=True)
        with pytest.raises(UnavailableError), Topic(settings, timeout=0.2) as topic:
            topic.metadata()


def test_the_host_name_is_verified(ways):
    settings = replace(ways["PLAIN"], kafka_servers=ways["PLAIN"].kafka_servers.replace(HOST, "localhost"))
    with pytest.raises(StreamLfmError, match="Hostname mismatch"), Topic(settings, timeout=2) as topic:
        topic.metadata()


@pytest.mark.parametrize(
    ("mechanism", "protocol", "extra"),
    [("AWS_MSK_IAM", "SASL_SSL", "aws"), ("GSSAPI", "SASL_PLAINTEXT", "kerberos")],
)
def test_logins_that_need_an_extra(mechanism, protocol, extra, monkeypatch):
    """Only the options are built. No client is opened, so no credentials are looked for."""
    settings = Settings(kafka_sasl_mechanism=mechanism)
    monkeypatch.setattr("stream_lfm.kafka.clients.find_spec", lambda _: None)
    with pytest.raises(StreamLfmError, match=rf"stream-lfm\[{extra}\]"):
        security_options(settings)
    monkeypatch.setattr("stream_lfm.kafka.clients.find_spec", lambda _: True)
    options = security_options(settings)
    assert (options["sasl_mechanism"], options["security_protocol"]) == (mechanism, protocol)
    assert isinstance(options["ssl_context"], ssl.SSLContext) == (protocol == "SASL_SSL")
