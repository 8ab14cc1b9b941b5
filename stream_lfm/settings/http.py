"""The HTTP service and metrics endpoints."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    api_key: str | None = option(None, "Key that callers send as a bearer token.", secret=True)
