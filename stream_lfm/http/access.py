"""Who may call a listening process: the rules that the API and the metrics port share."""

import ipaddress
import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from hmac import compare_digest

from stream_lfm.http.messages import HttpError
from stream_lfm.settings.http import HttpSettings


class Permission(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class AccessRules:
    def __init__(self, settings: HttpSettings) -> None:
        keys = ((settings.api_key, Permission.WRITE), (settings.read_api_key, Permission.READ))
        self._keys = [(key, permission) for key, permission in keys if key]
        self._origins = {
            origin.lower().rstrip("/") for origin in settings.cors_origins
        }  # as browsers spell them
        self.keyed = bool(self._keys)

    def check(self, headers: Mapping[str, str], needed: Permission, *, page: bool = False) -> Permission:
        """The caller's permission, which must be at least `needed`. Other sites may link to a `page`."""
        if not self.keyed:
            self._refuse_other_sites(headers, page)
            return Permission.WRITE
        permission = self._permission(headers.get("Authorization", ""))
        if permission >= needed:
            return permission
        if permission:
            raise HttpError(403, "this API key can only read")
        raise HttpError(401, "send a valid API key as 'Authorization: Bearer KEY'")

    def allows_origin(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    def _permission(self, authorization: str) -> Permission:
        scheme, _, token = authorization.partition(" ")
        for key, permission in self._keys:
            if token.isascii() and compare_digest(token.strip(), key) and scheme.lower() == "bearer":
                return permission
        return Permission.NONE

    def _refuse_other_sites(self, headers: Mapping[str, str], page: bool) -> None:
        """With no key, only the browser's own word tells a foreign page from the user."""
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if not _names_loopback(host):
            raise HttpError(403, "without an API key, call this server as localhost or 127.0.0.1")
        if origin is not None:
            foreign = origin != f"http://{host}" and not self.allows_origin(origin)
        else:
            following_link = page and headers.get("Sec-Fetch-Dest") == "document"
            foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not following_link
        if foreign:
            raise HttpError(403, "pages of other sites need an entry in cors_origins")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=64)
def _names_loopback(host_header: str) -> bool:
    """False for a web page's own domain that was pointed at this machine (DNS rebinding)."""
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::[0-9]*)?", host_header)
    return found is not None and is_loopback(found[1] or found[2])
