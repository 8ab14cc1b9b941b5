"""Saves everything durable while events flow."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from itertools import islice, product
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
    BackupFile,
    Kind,
    Manifest,
    event_table,
    field_table,
    read_manifest,
)
from stream_lfm.maintain.contents import as_events
from stream_lfm.store.event_writer import RestoreOffsets
from stream_lfm.store.layout import Side, keys_of
from stream_lfm.store.snapshot import Snapshot, snapshots
from stream_lfm.store.store import Store

_LISTINGS_PER_GROUP = 50_000
_SAMPLED_USERS = 500


def backup(store: Store, path: Path) -> Manifest:
    """The file appears whole or not at all, readable by its owner alone."""
    if not store.exists:
        raise StreamLfmError(f"namespace {store.settings.namespace!r} does not exist")
    if path.exists() and path.stat().st_size:
        _require_own_backup(store, path)
    live = store.generations.live()
    manifest = Manifest(
        id=secrets.token_hex(8),
        store=store.id,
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
                with snapshots(store) as views:
                    for table in filter(len, _tables(store, views, manifest)):
                        writer.write_table(table, row_group_size=len(table))
                writer.add_key_value_metadata({MANIFEST_KEY: msgspec.json.encode(manifest)})
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return manifest


def _require_own_backup(store: Store, path: Path) -> None:
    if (saved := read_manifest(path)) is None:
        raise StreamLfmError(f"{path} exists and is not a backup, so it is left alone: name another file")
    if saved.store == store.id or saved.id == store.described("restored_from"):
        return
    if saved.store or not _has_grown_from(store, BackupFile(path)):
        raise StreamLfmError(
            f"{path} is the backup of another store than namespace {store.settings.namespace!r} in Redis at "
            f"{store.servers.address}, so it is left alone: "
            "check redis_url and namespace, or name another file"
        )


def _has_grown_from(store: Store, file: BackupFile) -> bool:
    """A backup of format 1 does not name its store, so go by its sources' positions and its first users."""
    progress, batch = store.sources.progress(), next(file.events(""), None)
    users = [user.encode() for user in batch.user_ids[:_SAMPLED_USERS]] if batch else []
    known = sum(map(bool, store.histories.names(Side.USER, keys_of(users))))
    return (
        store.feedback == file.manifest.feedback
        and 2 * known >= len(users)
        and all(
            source in progress and progress[source].highest >= min(layers[0])
            for source, layers in file.manifest.positions.items()
        )
    )


def _tables(store: Store, views: list[Snapshot], manifest: Manifest) -> Iterator[pa.Table]:
    """The records, filling in the manifest on the way."""
    for view in views:
        for segments in view.users():
            manifest.ratings += len(store.histories.entries(segments).other)
            yield event_table(as_events(store, view.shard, segments))
        for ids in view.event_ids():
            yield field_table(Kind.EVENT_ID, ids)
    # These, like the catalogue, may be newer than the snapshot: applying them twice is harmless.
    for view, table in product(views, store.markers.TABLES):
        for markers in view.markers(table):
            yield field_table(Kind.MARKER, markers, table)
    yield from map(event_table, _listings(store))
    manifest.positions = _layers([view.positions for view in views], store.event_writer.restore_offsets)
    manifest.notes, manifest.stored_settings = store.sources.notes(), store.stored_settings()


def _layers(by_shard: list[dict[str, int]], earlier: RestoreOffsets) -> RestoreOffsets:
    layers = {}
    for source in set().union(*by_shard):
        current = [positions.get(source, 0) for positions in by_shard]
        layers[source] = [current, *(layer for layer in earlier.get(source, []) if max(layer) > min(current))]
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
