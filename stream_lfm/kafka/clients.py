"""Our settings as kafka-python's options, and its errors as ours."""

import json
import logging
import ssl
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from http.client import HTTPException
from importlib.util import find_spec
from typing import Any, Self
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net import KafkaConnection, KafkaNetClient, NetworkSelector
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_lfm.errors import InputError, StreamLfmError, UnavailableError, UsageError
from stream_lfm.settings.kafka import KafkaSettings

_OPTIONS = {*KafkaAdminClient.DEFAULT_CONFIG, *KafkaConsumer.DEFAULT_CONFIG, *KafkaProducer.DEFAULT_CONFIG}
# Options that have a setting of their own, or that exactly-once delivery rests on.
_RESERVED = (
    *("bootstrap_servers", "security_protocol", "ssl_", "sasl_mechanism", "sasl_plain_", "sasl_oauth_"),
    *("group_id", "session_timeout_ms", "partition_assignment_strategy", "kafka_client", "key_", "value_"),
    *("isolation_level", "auto_offset_reset", "enable_auto_commit", "allow_auto_create_topics"),
    *("acks", "enable_idempotence", "retries", "transactional_id", "delivery_timeout_ms"),
)
_LOGIN_EXTRAS = {"AWS_MSK_IAM": ("botocore", "aws"), "GSSAPI": ("gssapi", "kerberos")}
_TOKEN_TIMEOUT_SECONDS = 5.0


class Clients:
    """Opens the library's clients. Wrong settings are refused here, before any connection."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.brokers: list[str] = []  # tried beside the bootstrap servers, which may be down
        self._where = f"Kafka at {settings.kafka_servers}"
        self._servers = _bootstrap_servers(settings)
        self._security = security_options(settings)
        self._passed = dict(map(_passed_option, settings.kafka_options.items()))

    def open(self, kind: Any, seconds: float, **options: Any) -> Any:
        """Connect a client of this class within `seconds`. `kafka_options` override `options`."""
        config = {
            "bootstrap_servers": list({*self._servers, *self.brokers}),
            "client_id": "stream-lfm",
            "bootstrap_timeout_ms": int(seconds * 1000),
            "reconnect_backoff_max_ms": 1000,
            "metadata_max_age_ms": 5000,
            "metrics_enabled": False,
            **options,
            **self._security,
            **self._passed,
        }
        if "group_id" not in config:
            config.pop("group_instance_id", None)
        config = {name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG}
        with (
            self.translated(),
            _Bootstrap(len(config["bootstrap_servers"])) as bootstrap,
            deadline(seconds + 1, bootstrap.give_up),
        ):
            try:
                return kind(kafka_client=bootstrap.open_network, **config)
            except errors.RetriableError:
                raise bootstrap.cause() from None
            except (errors.KafkaConfigurationError, ValueError, TypeError) as error:
                raise UsageError(f"kafka_options: {error}") from None

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Raise an outage to wait out, or something that the operator must mend."""
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise StreamLfmError(
                f"{self._where} has a certificate that cannot be trusted ({error.verify_message}); "
                "check kafka_ca_file and the host name."
            ) from error
        except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError) as error:
            raise StreamLfmError(
                f"{self._where} refused the login ({error}); "
                "check kafka_username, kafka_password and kafka_sasl_mechanism."
            ) from error
        except errors.InvalidReceiveError as error:
            raise StreamLfmError(
                f"{self._where} does not answer in Kafka's protocol; "
                "check the port, and whether it needs kafka_tls."
            ) from error
        except errors.InvalidSessionTimeoutError as error:
            raise UsageError("kafka_session_timeout is outside the range that the brokers allow.") from error
        except errors.MessageSizeTooLargeError as error:
            raise InputError("A record is larger than max.message.bytes of its topic.") from error
        except (errors.CorruptRecordError, errors.UnsupportedCodecError) as error:
            raise InputError(f"{self._where} sent unreadable data: {error}. Nothing was skipped.") from error
        except (
            errors.RetriableError,
            errors.UnknownBrokerIdError,
            errors.UnknownProducerIdError,
            errors.OutOfOrderSequenceNumberError,
            OSError,
        ) as error:
            raise UnavailableError(f"{self._where} is unavailable: {error}") from error
        except errors.KafkaError as error:
            raise StreamLfmError(f"{self._where} refused a request: {error}") from error


@contextmanager
def deadline(seconds: float, close: Callable[[], None]) -> Iterator[None]:
    """Close a client that blocks for too long: its TLS handshake with a frozen broker never times out."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        close()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if expired.is_set():  # whatever the block did, its client is closed
            raise TimeoutError(f"no answer within {seconds:g} s")


class _Bootstrap(logging.Handler):
    """Watches a client's first connection.

    Left alone, a client that cannot connect tries until its time is up, gives the reasons only in its
    log, and leaves its I/O thread running.
    """

    def __init__(self, server_count: int) -> None:
        super().__init__(logging.WARNING)
        self._caller = threading.get_ident()
        self._io_thread: int | None = None
        self._server_count = server_count
        self._network: KafkaNetClient | None = None
        self._failures: list[BaseException] = []
        self._attempts: Counter[str] = Counter()
        self._broken_logins = 0

    def __enter__(self) -> Self:
        logging.getLogger("kafka").addHandler(self)
        return self

    def __exit__(self, failed: type[BaseException] | None, *_: object) -> None:
        logging.getLogger("kafka").removeHandler(self)
        if failed and self._network:
            self._network.close()

    def open_network(self, **options: Any) -> KafkaNetClient:
        loop = NetworkSelector(**options)
        loop.call_soon(lambda: setattr(self, "_io_thread", threading.get_ident()))
        self._network = network = KafkaNetClient(loop, **options)
        # The library drops allow_auto_create_topics on its way here, and would revive a deleted topic.
        network.cluster.config["allow_auto_create_topics"] = False
        return network

    def emit(self, record: logging.LogRecord) -> None:
        if not self._network or record.thread != self._io_thread:
            return  # about another client
        match record.args:
            case (str(server), Exception() as error, _) if server.startswith("bootstrap"):
                self._failures.append(error)
                self._attempts[server] += 1
                if sum(count >= 2 for count in self._attempts.values()) == self._server_count:
                    threading.Thread(target=self.give_up, daemon=True).start()  # it waits for this thread
            case (KafkaConnection() as connection, Exception() as error) if "disconnected" in str(error):
                self._failures.append(error)
                # The client often loses a broker's refusal, which arrives just before the connection closes.
                self._broken_logins += bool(connection.broker_version and connection.init_future.failed())

    def cause(self) -> BaseException:
        for failure in self._failures:
            if isinstance(failure.__context__, ssl.SSLCertVerificationError):
                return failure.__context__
            if not isinstance(
                failure, errors.KafkaError | StreamLfmError | OSError
            ):  # botocore's or gssapi's
                return StreamLfmError(f"The credentials for Kafka's login cannot be had: {failure}")
            if not isinstance(failure, errors.RetriableError | OSError):
                return failure
        if self._broken_logins > 1:
            return errors.SaslAuthenticationFailedError("it hangs up on each attempt")
        reason = " ".join(map(str, self._failures[0].args)) if self._failures else "no answer"
        if any(word in reason for word in ("Handshake", "disconnected", "reset", "SSL")):
            reason = (
                "it hung up at once; it is starting or stopping, or expects other settings "
                "for TLS (kafka_tls), client certificate or login"
            )
        return ConnectionError(reason)

    def give_up(self) -> None:
        if (
            self._io_thread != self._caller
        ):  # a producer connects on the calling thread, and cannot be stopped
            network, self._network = self._network, None
            if network:
                network.close()


class _ClientCredentials(AbstractTokenProvider):
    """Gets tokens by OAuth 2's client credentials grant."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            self._token, lifetime = self._request()
            self._renew_at = time.monotonic() + lifetime / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._settings.kafka_oauth_extensions

    def _request(self) -> tuple[str, float]:
        settings = self._settings
        form = {"grant_type": "client_credentials", "scope": settings.kafka_oauth_scope}
        login = ":".join(quote_plus(str(one)) for one in (settings.kafka_username, settings.kafka_password))
        body = urlencode({name: value for name, value in form.items() if value})
        request = Request(str(settings.kafka_oauth_url), body.encode())
        request.add_unredirected_header("Authorization", "Basic " + b64encode(login.encode()).decode())
        try:
            with urlopen(request, timeout=_TOKEN_TIMEOUT_SECONDS) as response:
                answer = json.load(response)
            return str(answer["access_token"]), float(answer.get("expires_in", 0))
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
                raise StreamLfmError(
                    f"kafka_oauth_url refused the login (HTTP {error.code}); "
                    "check it, kafka_username, kafka_password and kafka_oauth_scope."
                ) from None
            raise UnavailableError(f"kafka_oauth_url is unavailable: {error}") from None
        except (ValueError, LookupError, TypeError):
            raise StreamLfmError("kafka_oauth_url did not answer with an access token.") from None


def security_options(settings: KafkaSettings) -> dict[str, Any]:
    mechanism = settings.kafka_sasl_mechanism
    files = settings.kafka_ca_file or settings.kafka_cert_file
    tls = _tls_context(settings) if settings.kafka_tls or files or mechanism == "AWS_MSK_IAM" else None
    options: dict[str, Any] = {"security_protocol": "SSL" if tls else "PLAINTEXT", "ssl_context": tls}
    if mechanism in _LOGIN_EXTRAS:
        module, extra = _LOGIN_EXTRAS[mechanism]
        if not find_spec(module):
            raise UsageError(f"{mechanism} needs an extra: pip install 'stream-lfm[{extra}]'")
    elif mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = _ClientCredentials(settings)
    elif settings.kafka_username:
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password
    else:
        return options
    return options | {
        "security_protocol": f"SASL_{options['security_protocol']}",
        "sasl_mechanism": mechanism,
    }


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError as error:
        raise UsageError(f"kafka_ca_file: cannot read {settings.kafka_ca_file}: {error}") from None
    # From Python 3.13 on, this flag refuses a CA without a keyUsage extension, which `openssl req -x509`
    # leaves out. The chain and the host name are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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


def _bootstrap_servers(settings: KafkaSettings) -> list[str]:
    servers = [server.strip() for server in (settings.kafka_servers or "").split(",") if server.strip()]
    if not servers:
        raise UsageError(
            "No Kafka is configured: give --kafka-servers or set STREAM_LFM_KAFKA_SERVERS "
            "(`stream-lfm services` runs a local one)."
        )
    for server in servers:
        host, colon, port = server.rpartition(":")
        if colon and (not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536):
            raise UsageError(f"kafka_servers: {server!r} is not HOST:PORT.")
    return servers


def _passed_option(option: tuple[str, Any]) -> tuple[str, Any]:
    name, value = option[0].replace(".", "_"), option[1]
    if name not in _OPTIONS:
        near = "".join(f"; did you mean {one}?" for one in get_close_matches(name, _OPTIONS, n=1))
        raise UsageError(f"kafka_options: kafka-python has no option {name}{near}")
    if name.startswith(_RESERVED):
        raise UsageError(f"kafka_options: {name} cannot be passed on, because stream-lfm sets it")
    if isinstance(value, str) and not name.endswith(("_id", "_rack", "_name")):
        with suppress(ValueError):  # a variable or flag gives numbers and truth values as text
            value = json.loads(value.lower())
    if name.endswith(("_ms", "_bytes", "_size")) and not isinstance(value, int):
        raise UsageError(f"kafka_options: {name} must be a whole number")
    return name, value
