"""Avro and Protobuf records in the Schema Registry's framing: a zero byte, a schema id, then the datum."""

import importlib
import io
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from stream_lfm.errors import UnavailableError, UsageError
from stream_lfm.events.values import Refusal

_NOT_FOUND = (40401, 40402, 40403)  # no such subject, version or schema
_TIMEOUT_SECONDS = 10
_ASK_AGAIN_SECONDS = 30
_MAIN_FILE = "stream-lfm-record.proto"
_is_plain_path = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*").fullmatch

DatumReader = Callable[[io.BytesIO], Any]


def _extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UsageError(f"{extra.title()} needs an extra: pip install 'stream-lfm[{extra}]'") from None


class SchemaRegistry:
    def __init__(self, registry_url: str) -> None:
        self._httpx = httpx = _extra("httpx", "avro")
        if not registry_url.startswith(("http://", "https://")):
            raise UsageError("schema_registry_url must start with http:// or https://")
        try:
            url = httpx.URL(registry_url.rstrip("/"))
        except httpx.InvalidURL:
            raise UsageError("schema_registry_url is not a valid address") from None
        # Apart from the address, the password stays out of messages and httpx's log.
        self._url = str(url.copy_with(userinfo=b"")).rstrip("/")
        self._auth = (url.username, url.password) if url.userinfo else None
        self._readers: dict[int, DatumReader] = {}
        self._unusable: dict[int, str] = {}  # why, so that a run of such records costs one request
        self._forget_at = 0.0

    def read(self, value: bytes) -> dict[str, Any]:
        number = int.from_bytes(value[1:5], signed=True)
        if len(value) < 5 or number < 0:
            raise Refusal("malformed", "the record starts with a zero byte, but no schema id follows")
        read, datum = self._reader(number), io.BytesIO(value[5:])
        try:
            document = read(datum)
        except Exception as error:  # fastavro has no error type of its own for damaged data
            raise Refusal("malformed", f"not valid for schema {number} ({type(error).__name__})") from None
        if not isinstance(document, dict) or datum.read(1):
            raise Refusal("malformed", f"a record must be exactly one object of schema {number}")
        return document

    def _reader(self, number: int) -> DatumReader:
        if number not in self._readers:
            if time.monotonic() > self._forget_at:
                self._unusable, self._forget_at = {}, time.monotonic() + _ASK_AGAIN_SECONDS
            if number in self._unusable:
                raise Refusal("malformed", self._unusable[number])
            try:
                entry = self._get(f"/schemas/ids/{number}")
                make = {"AVRO": _avro_reader, "PROTOBUF": _protobuf_reader}.get(
                    entry.get("schemaType", "AVRO")
                )
                if make is None:
                    raise Refusal(
                        "malformed", f"schema {number} is for JSON, and the record is no JSON object"
                    )
                self._readers[number] = make(self._with_references(_MAIN_FILE, entry, set()))
            except Refusal as refusal:
                self._unusable[number] = refusal.reason
                raise
        return self._readers[number]

    def _with_references(self, name: str, entry: dict[str, Any], seen: set[str]) -> list[tuple[str, str]]:
        """The name and text of a schema, after those that it refers to."""
        schemas = []
        for reference in entry.get("references") or ():
            path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if path not in seen:
                seen.add(path)
                schemas += self._with_references(reference["name"], self._get(path), seen)
        return [*schemas, (name, entry["schema"])]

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
        if body.get("error_code") in _NOT_FOUND:
            raise Refusal("malformed", f"the Schema Registry has nothing at {path}")
        raise UnavailableError(
            f"The Schema Registry at {self._url} gave no schema for {path} (HTTP {response.status_code})"
        )


def _avro_reader(schemas: list[tuple[str, str]]) -> DatumReader:
    fastavro = _extra("fastavro", "avro")
    named: dict[str, Any] = {}
    try:
        parsed = [
            fastavro.parse_schema(_without_defaults(msgspec.json.decode(text)), named) for _, text in schemas
        ]
    except Exception as error:
        raise Refusal("malformed", f"the record's schema cannot be read: {error}") from None
    return lambda datum: fastavro.schemaless_reader(datum, parsed[-1])


def _without_defaults(schema: Any) -> Any:
    """Reading with the writer's schema uses no default, and fastavro refuses some that the registry takes."""
    if isinstance(schema, dict):
        return {key: _without_defaults(value) for key, value in schema.items() if key != "default"}
    return list(map(_without_defaults, schema)) if isinstance(schema, list) else schema


def _protobuf_reader(schemas: list[tuple[str, str]]) -> DatumReader:
    _extra("grpc_tools", "protobuf")
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

    files = descriptor_pb2.FileDescriptorSet.FromString(_compiled(schemas)).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)

    def read(datum: io.BytesIO) -> Any:
        # The datum starts with the message's place among the file's nested messages; none means the first.
        messages, names = files[-1].message_type, [files[-1].package]
        for index in [_zigzag(datum) for _ in range(_zigzag(datum))] or [0]:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(filter(None, names))))
        fields = json_format.MessageToDict(
            kind.FromString(datum.read()),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )
        # Protobuf cannot tell an unset int64 from 0, and an unset timestamp is not 1970.
        unset = [name for name, field in kind.DESCRIPTOR.fields_by_name.items() if not field.has_presence]
        return fields | {
            name: None for name in unset if fields[name] == "0" and re.search("time|^ts|_at$", name)
        }

    return read


def _compiled(schemas: list[tuple[str, str]]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="stream-lfm-") as folder:
        for name, text in schemas:
            if not _is_plain_path(name):
                raise Refusal("malformed", f"the record's schema imports {name!r}, which is no relative path")
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, "utf-8")
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-o.compiled"]
        done = subprocess.run([*protoc, _MAIN_FILE], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise Refusal("malformed", f"the record's schema cannot be read: {done.stderr.strip()[:200]}")
        return Path(folder, ".compiled").read_bytes()


def _zigzag(datum: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 35, 7):
        byte = datum.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80 and not number & 1:  # an odd one is negative
            return number >> 1
    raise ValueError("not a message index")
