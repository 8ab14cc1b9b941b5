"""The HTTP service, metrics endpoints and logs."""

import re
from dataclasses import dataclass
from typing import Literal

from stream_lfm.errors import UsageError
from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    host: str = option("127.0.0.1", "Address to listen on; any but loopback needs an API key.")
    port: int = option(8000, "Port of the API and dashboard; 0 picks a free one.", minimum=0, maximum=65535)
    workers: int = option(1, "Number of server processes.", minimum=1, maximum=256)
    api_key: str | None = option(None, "Key that callers send as a bearer token.", secret=True)
    read_api_key: str | None = option(None, "A second key, which can read but not write.", secret=True)
    cors_origins: tuple[str, ...] = option(
        (), "Web origins whose pages may call the API, such as https://shop.example."
    )
    request_timeout: float = option(
        2.0, "How long a request waits for Redis before a 503.", duration=True, minimum=0.1
    )
    publish_timeout: float = option(
        5.0, "How long a write waits for Kafka before a 503.", duration=True, minimum=0.1
    )
    wait_timeout: float = option(
        10.0, "How long ?wait=true waits for events to become visible.", duration=True, minimum=0
    )
    shutdown_delay: float = option(
        5.0, "How long serve goes on answering after SIGTERM, with /readyz failing.", duration=True, minimum=0
    )
    metrics_port: int | None = option(
        None,
        "Port on which consume and retrain answer /metrics, /healthz and /readyz; unset means none.",
        minimum=0,
        maximum=65535,
    )
    log_format: Literal["text", "json"] = option("text", "Form of log lines.")
    log_level: Literal["debug", "info", "warning", "error"] = option("info", "Least level that is logged.")

    def check(self) -> None:
        for name, key in (("api_key", self.api_key), ("read_api_key", self.read_api_key)):
            if key is not None and not re.fullmatch(r"[!-~]+", key):
                raise UsageError(f"{name} travels in a header, so it must be printable ASCII without spaces")
        if self.read_api_key and self.read_api_key == self.api_key:
            raise UsageError("read_api_key must differ from api_key, or it could write")
        for origin in self.cors_origins:
            if not re.fullmatch(r"\*|https?://[^/\s*]+/?", origin, re.IGNORECASE):
                raise UsageError(f"cors_origins: {origin!r} must be like https://shop.example, with no path")
        if "*" in self.cors_origins and not (self.api_key or self.read_api_key):
            raise UsageError("cors_origins '*' needs an api_key, or any web page could read and write")
