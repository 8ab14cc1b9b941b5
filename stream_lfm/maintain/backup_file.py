"""The backup file: one Parquet table of records, with a manifest in its footer."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_lfm.errors import InputError
from stream_lfm.events.batch import EventBatch, ItemDetails, Op, Span
from stream_lfm.store.event_writer import RestoreOffsets
from stream_lfm.store.layout import FORMAT_VERSION
from stream_lfm.store.markers import FORGOTTEN

MANIFEST_KEY = b"stream-lfm-backup"

_IDS = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        "kind": pa.int8(),
        "user": _IDS,
        "item": _IDS,
        "value": pa.float64(),
        "time": pa.int64(),
        "field": pa.binary(),
        "data": pa.binary(),
        "name": _IDS,  # of an event's type, or of a marker's table; format 1 has no such column
    }
)


class Kind(IntEnum):
    """Records that are not events. A row group holds events, or one of these."""

    MARKER = 10
    EVENT_ID = 11


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    id: str
    store: str = ""  # the id of the namespace that was saved; format 1 had none
    feedback: Literal["ratings", "implicit"]
    ratings: int  # pairs of a user and an item
    # For each source, the position of each shard when it was read; then those of earlier restores.
    positions: RestoreOffsets
    notes: dict[str, str]
    model_settings: dict[str, Any]
    stored_settings: dict[str, str] = {}  # event types and retention


def _ids(numbers: Any, names: list[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        pa.array(numbers, pa.int32(), mask=numbers < 0), pa.array(names, pa.string())
    )


def _numbered(table: pa.Table, column: str) -> tuple[list[str], Any]:
    if column not in table.column_names:
        return [], np.full(len(table), -1)
    ids = table[column].combine_chunks()
    return ids.dictionary.to_pylist(), ids.indices.fill_null(-1).to_numpy()


def event_table(batch: EventBatch) -> pa.Table:
    absent = pa.nulls(len(batch), pa.binary())
    details = (
        [msgspec.json.encode(batch.details[row]) for row in range(len(batch))] if batch.details else absent
    )
    columns = [
        batch.op,
        _ids(batch.user, batch.user_ids),
        _ids(batch.item, batch.item_ids),
        batch.value,
        batch.time,
    ]
    return pa.table([*columns, absent, details, _ids(batch.type, batch.type_names)], schema=SCHEMA)


def field_table(kind: Kind, fields: dict[bytes, bytes], name: str = "") -> pa.Table:
    unused = [pa.nulls(len(fields), column.type) for column in list(SCHEMA)[1:5]]
    kinds, names = np.full(len(fields), kind, np.int8), _ids(np.zeros(len(fields), np.int32), [name])
    return pa.table([kinds, *unused, list(fields), list(fields.values()), names], schema=SCHEMA)


def read_manifest(path: Path) -> Manifest | None:
    """None if the file is no backup."""
    try:
        return msgspec.json.decode((pq.read_metadata(path).metadata or {})[MANIFEST_KEY], type=Manifest)
    except (pa.ArrowException, OSError, KeyError, msgspec.DecodeError):
        return None


class BackupFile:
    """A backup that has been read through once, so that a damaged one is refused before any write."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = pq.ParquetFile(path, page_checksum_verification=True)
            manifest = self._file.metadata.metadata[MANIFEST_KEY]
            if (version := msgspec.json.decode(manifest)["format"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, newer than this release reads: upgrade stream-lfm"
                )
            self.manifest = msgspec.json.decode(manifest, type=Manifest)
            self._kinds = [
                self._file.read_row_group(at)["kind"][0].as_py() for at in range(self._file.num_row_groups)
            ]
        except (pa.ArrowException, OSError, KeyError, TypeError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is not a whole stream-lfm backup: {error}") from error

    def markers(self) -> Iterator[tuple[str, list[bytes], list[bytes]]]:
        """Tables' names, fields and values, in pieces."""
        for table in self._tables([Kind.MARKER]):
            [name] = _numbered(table, "name")[0] or [FORGOTTEN]
            yield name, table["field"].to_pylist(), table["data"].to_pylist()

    def event_ids(self) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """Ids and their expiries, in pieces."""
        for table in self._tables([Kind.EVENT_ID]):
            yield table["field"].to_pylist(), table["data"].to_pylist()

    def events(self, source: str) -> Iterator[EventBatch]:
        """As the positions of `source`, from 0."""
        start = 0
        for table in self._tables(list(Op)):
            (user_ids, user), (item_ids, item), (type_names, types) = (
                _numbered(table, column) for column in ("user", "item", "name")
            )
            op, span = table["kind"].to_numpy(), Span(source, start, start := start + len(table))
            details = table["data"].to_pylist() if op[0] == Op.SET_ITEM else []
            yield EventBatch(
                user_ids,
                item_ids,
                op,
                user,
                item,
                table["value"].to_numpy(),
                table["time"].to_numpy(),
                np.arange(span.start, span.end),
                details={
                    row: msgspec.json.decode(data, type=ItemDetails) for row, data in enumerate(details)
                },
                span=span,
                type_names=type_names,
                type=types.astype(np.int16),
            )

    def _tables(self, kinds: Sequence[int]) -> Iterator[pa.Table]:
        return (self._file.read_row_group(at) for at, kind in enumerate(self._kinds) if kind in kinds)
