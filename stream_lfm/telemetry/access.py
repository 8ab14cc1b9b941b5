"""Who may call a listening process: the rules that the API and the metrics port share."""

import ipaddress
import re
import socket
from enum import IntEnum
from functools import lru_cache
from hmac import compare_digest

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.settings.http import HttpSettings


class Right(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Keys:
    def __init__(self, settings: HttpSettings) -> None:
        keys = ((settings.api_key, Right.WRITE), (settings.read_api_key, Right.READ))
        self._keys = [(key.encode(), right) for key, right in keys if key]
        self.required = bool(self._keys)

    def right_of(self, authorization: bytes) -> Right:
        """What the value of an Authorization header allows."""
        if not self.required:
            return Right.WRITE
        scheme, _, token = authorization.partition(b" ")
        for key, right in self._keys:
            if compare_digest(token.strip(), key) and scheme.lower() == b"bearer":
                return right
        return Right.NONE


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=64)
def names_loopback(host_header: bytes) -> bool:
    """False for a web page's own domain that was pointed at this machine (DNS rebinding)."""
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::[0-9]*)?", host_header.decode("latin-1"))
    return found is not None and is_loopback(found[1] or found[2])


def listen(settings: HttpSettings, port: int) -> socket.socket:
    """A listening socket on the configured host, which must be loopback unless a key is set."""
    host = settings.host
    if not is_loopback(host) and not Keys(settings).required:
        raise UsageError(
            f"host {host!r} can be reached from other machines, so it needs a key: set STREAM_LFM_API_KEY"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise StreamLfmError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
