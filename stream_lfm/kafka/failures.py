"""kafka-python's errors as ours: an outage to wait out, or something the operator must mend."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from stream_lfm.errors import StreamLfmError, UnavailableError
from stream_lfm.settings.kafka import KafkaSettings


class PositionError(UnavailableError):
    """The log does not continue where it was being read; the positions need checking."""


@contextmanager
def translated(settings: KafkaSettings) -> Iterator[None]:
    where = f"Kafka at {settings.kafka_servers}"
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise StreamLfmError(
            f"{where} has a certificate that cannot be trusted ({error.verify_message}); "
            "check kafka_ca_file and the host name."
        ) from error
    except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError) as error:
        raise StreamLfmError(
            f"{where} refused the login ({error}); "
            "check kafka_username, kafka_password and kafka_sasl_mechanism."
        ) from error
    except errors.InvalidReceiveError as error:
        raise StreamLfmError(
            f"{where} does not answer in Kafka's protocol; check the port, and whether it needs kafka_tls."
        ) from error
    except (errors.RetriableError, OSError) as error:
        raise UnavailableError(f"{where} is unavailable: {error}") from error
    except errors.KafkaError as error:
        raise StreamLfmError(f"{where} refused a request: {error}") from error


def check(error_code: int, subject: str) -> None:
    """Raise the kafka-python error that a response's code stands for."""
    if error_code:
        raise errors.for_code(error_code)(subject)
