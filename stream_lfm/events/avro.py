"""Avro records in the Schema Registry's framing: a zero byte, a schema id, then the datum."""

import io
import time
from typing import Any
from urllib.parse import quote

import msgspec

from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.events.values import Refusal

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_SECONDS = 10
_ASK_AGAIN_SECONDS = 30


class AvroReader:
    def __init__(self, registry_url: str) -> None:
        try:
            import fastavro
            import httpx
        except ImportError:
            raise UsageError("Avro needs an extra: pip install 'stream-lfm[avro]'") from None
        if not registry_url.startswith(("http://", "https://")):
            raise UsageError("schema_registry_url must start with http:// or https://")
        try:
            url = httpx.URL(registry_url.rstrip("/"))
        except httpx.InvalidURL:
            raise UsageError("schema_registry_url is not a valid address") from None
        # Apart from the address, the password stays out of messages and httpx's log.
        self._url = str(url.copy_with(userinfo=b"")).rstrip("/")
        self._auth = (url.username, url.password) if url.userinfo else None
        self._fastavro, self._httpx = fastavro, httpx
        self._schemas: dict[int, Any] = {}
        self._unusable: dict[int, str] = {}  # why, so that a run of such records costs one request
        self._forget_at = 0.0

    def read(self, value: bytes) -> dict[str, Any]:
        if len(value) < 5:
            raise Refusal("malformed", "the Avro record is cut short")
        schema = self._schema(int.from_bytes(value[1:5]))
        datum = io.BytesIO(value[5:])
        try:
            document = self._fastavro.schemaless_reader(datum, schema)
        except Exception as error:  # fastavro has no error type of its own for damaged data
            raise Refusal("malformed", f"not valid Avro for its schema ({type(error).__name__})") from None
        if not isinstance(document, dict) or datum.read(1):
            raise Refusal("malformed", "a record must be exactly one Avro record")
        return document

    def _schema(self, number: int) -> Any:
        if number not in self._schemas:
            if time.monotonic() > self._forget_at:
                self._unusable, self._forget_at = {}, time.monotonic() + _ASK_AGAIN_SECONDS
            if number in self._unusable:
                raise Refusal("malformed", self._unusable[number])
            try:
                entry = self._get(f"/schemas/ids/{number}")
                if entry.get("schemaType", "AVRO") != "AVRO":
                    raise Refusal("malformed", f"schema {number} is {entry['schemaType']}, not Avro")
                self._schemas[number] = self._parse(entry, {}, set())
            except Refusal as refusal:
                self._unusable[number] = refusal.reason
                raise
        return self._schemas[number]

    def _parse(self, entry: dict[str, Any], named: dict[str, Any], seen: set[str]) -> Any:
        for reference in entry.get("references") or ():
            path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if path not in seen:
                seen.add(path)
                self._parse(self._get(path), named, seen)
        try:
            return self._fastavro.parse_schema(msgspec.json.decode(entry["schema"]), named)
        except Exception as error:
            raise Refusal("malformed", f"the record's schema cannot be read: {error}") from None

    def _get(self, path: str) -> dict[str, Any]:
        """Only the registry's own "no such schema" blames the record; anything else may pass."""
        try:
            response = self._httpx.get(self._url + path, auth=self._auth, timeout=_TIMEOUT_SECONDS)
        except self._httpx.HTTPError as error:
            raise UnavailableError(f"The Schema Registry at {self._url} does not answer: {error}") from None
        try:
            body = msgspec.json.decode(response.content, type=dict[str, Any])
        except ValueError:
            body = {}
        if response.is_success and "schema" in body:
            return body
        if body.get("error_code") == _SCHEMA_NOT_FOUND:
            raise Refusal("malformed", f"the Schema Registry has nothing at {path}")
        raise UnavailableError(
            f"The Schema Registry at {self._url} gave no schema for {path} (HTTP {response.status_code})"
        )
