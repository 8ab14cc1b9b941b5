"""Saves everything durable while events flow."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_lfm.errors import StreamLfmError
from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.maintain.backup_file import (
    MANIFEST_KEY,
    SCHEMA,
    Kind,
    Manifest,
    event_table,
    field_table,
    is_backup,
)
from stream_lfm.maintain.contents import as_events
from stream_lfm.store.event_writer import RestoreOffsets
from stream_lfm.store.snapshot import snapshot
from stream_lfm.store.store import Store

_LISTINGS_PER_GROUP = 50_000


def backup(store: Store, path: Path) -> Manifest:
    """The file appears whole or not at all, readable by its owner alone."""
    if not store.exists:
        raise StreamLfmError(f"namespace {store.settings.namespace!r} does not exist")
    if path.exists() and path.stat().st_size and not is_backup(path):
        raise StreamLfmError(f"{path} exists and is not a backup, so it is left alone: name another file")
    live = store.generations.live()
    manifest = Manifest(
        id=secrets.token_hex(8),
        feedback=store.feedback,
        ratings=0,
        positions={},
        notes={},
        model_settings=live.settings if live else {},
    )
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        partial = Path(folder, path.name)
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            with pq.ParquetWriter(file, SCHEMA, compression="zstd", write_page_checksum=True) as writer:
                for table in filter(len, _tables(store, manifest)):
                    writer.write_table(table, row_group_size=len(table))
                writer.add_key_value_metadata({MANIFEST_KEY: msgspec.json.encode(manifest)})
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return manifest


def _tables(store: Store, manifest: Manifest) -> Iterator[pa.Table]:
    """The records, filling in the manifest on the way."""
    positions = []
    for shard in store.layout.shards:
        with snapshot(store, shard) as view:
            positions.append(view.positions)
            for segments in view.users():
                batch = as_events(store, shard, store.pairs.pairs(segments))
                manifest.ratings += int((batch.op == Op.RATE).sum())
                yield event_table(batch)
            for ids in view.event_ids():
                yield field_table(Kind.EVENT_ID, ids)
        # These, like the catalogue, may be newer than the snapshot: applying them twice is harmless.
        yield field_table(Kind.FORGOTTEN, store.erasure.markers(shard))
    yield from map(event_table, _listings(store))
    manifest.positions = _layers(positions, store.event_writer.floors)
    manifest.notes = store.sources.notes()


def _layers(by_shard: list[dict[str, int]], floors: RestoreOffsets) -> RestoreOffsets:
    layers = {}
    for source in set().union(*by_shard):
        current = [positions.get(source, 0) for positions in by_shard]
        layers[source] = [current, *(layer for layer in floors.get(source, []) if max(layer) > min(current))]
    return layers


def _listings(store: Store) -> Iterator[EventBatch]:
    changes = store.catalog.changes()
    while piece := list(islice(changes, _LISTINGS_PER_GROUP)):
        items, times, details = zip(*piece, strict=True)
        numbers: dict[str, int] = {}
        item = np.array([numbers.setdefault(name, len(numbers)) for name in items], np.int32)
        yield EventBatch(
            user_ids=[],
            item_ids=list(numbers),
            op=np.full(len(piece), Op.SET_ITEM, np.int8),
            user=np.full(len(piece), -1, np.int32),
            item=item,
            value=np.zeros(len(piece)),
            time=np.array(times, np.int64),
            position=np.arange(len(piece)),
            details=dict(enumerate(details)),
        )
