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
from stream_lfm.events.batch import EventBatch, ItemDetails, Op
from stream_lfm.store.event_writer import RestoreOffsets
from stream_lfm.store.layout import FORMAT_VERSION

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
    }
)


class Kind(IntEnum):
    """Records that are not events. A row group holds events, or one of these."""

    FORGOTTEN = 10
    EVENT_ID = 11


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    id: str
    feedback: Literal["ratings", "implicit"]
    ratings: int
    # For each source, the position of each shard when it was read; then those of earlier restores.
    positions: RestoreOffsets
    notes: dict[str, str]
    model_settings: dict[str, Any]


def event_table(batch: EventBatch) -> pa.Table:
    def ids(numbers: Any, names: list[str]) -> pa.Array:
        return pa.DictionaryArray.from_arrays(
            pa.array(numbers, mask=numbers < 0), pa.array(names, pa.string())
        )

    absent = pa.nulls(len(batch), pa.binary())
    details = (
        [msgspec.json.encode(batch.details[row]) for row in range(len(batch))] if batch.details else absent
    )
    columns = [
        batch.op,
        ids(batch.user, batch.user_ids),
        ids(batch.item, batch.item_ids),
        batch.value,
        batch.time,
    ]
    return pa.table([*columns, absent, details], schema=SCHEMA)


def field_table(kind: Kind, fields: dict[bytes, bytes]) -> pa.Table:
    unused = [pa.nulls(len(fields), column.type) for column in list(SCHEMA)[1:5]]
    return pa.table(
        [np.full(len(fields), kind, np.int8), *unused, list(fields), list(fields.values())], schema=SCHEMA
    )


def is_backup(path: Path) -> bool:
    try:
        return MANIFEST_KEY in (pq.read_metadata(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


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

    def fields(self, kind: Kind) -> Iterator[tuple[list[bytes], list[bytes]]]:
        for table in self._tables([kind]):
            yield table["field"].to_pylist(), table["data"].to_pylist()

    def events(self) -> Iterator[EventBatch]:
        """Numbered from 0 across the file."""
        start = 0
        for table in self._tables(list(Op)):
            user, item = (table[name].combine_chunks() for name in ("user", "item"))
            op = table["kind"].to_numpy()
            details = table["data"].to_pylist() if op[0] == Op.SET_ITEM else []
            yield EventBatch(
                user.dictionary.to_pylist(),
                item.dictionary.to_pylist(),
                op,
                user.indices.fill_null(-1).to_numpy(),
                item.indices.to_numpy(),
                table["value"].to_numpy(),
                table["time"].to_numpy(),
                np.arange(start, start := start + len(table)),
                details={
                    row: msgspec.json.decode(data, type=ItemDetails) for row, data in enumerate(details)
                },
            )

    def _tables(self, kinds: Sequence[int]) -> Iterator[pa.Table]:
        return (self._file.read_row_group(at) for at, kind in enumerate(self._kinds) if kind in kinds)
