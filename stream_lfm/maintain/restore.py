"""Fills an empty namespace, of any shard count, from a backup."""

from dataclasses import replace
from pathlib import Path

import msgspec

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.events.batch import Span
from stream_lfm.maintain.backup_file import BackupFile, Kind, Manifest
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.retrain.engine import OnIteration
from stream_lfm.settings import Settings
from stream_lfm.store.event_writer import KeyedEvents
from stream_lfm.store.layout import keys_from
from stream_lfm.store.store import Store

_SOURCE = "restore"


def restore(settings: Settings, path: Path, on_iteration: OnIteration | None = None) -> Manifest:
    """An interrupted restore resumes when run again; until then nothing else opens the namespace."""
    file = BackupFile(path)
    manifest = file.manifest
    if settings.feedback not in (None, manifest.feedback):
        raise UsageError(
            f"{path} holds {manifest.feedback} feedback, but feedback is set to {settings.feedback}"
        )
    default = Settings()
    saved = {
        name: value
        for name, value in manifest.model_settings.items()
        if getattr(settings, name) == getattr(default, name)
    }
    settings = replace(settings, feedback=manifest.feedback, **saved)

    with Store.open(settings, restoring=manifest.id) as store:
        control = store.layout.control
        if not store.servers.one(control.call("HEXISTS", "description", "restoring")):
            if store.totals().events or store.sources.progress():
                raise StreamLfmError(
                    f"namespace {settings.namespace!r} is not empty: restore into another one"
                )
            store.servers.one(control.call("HSET", "description", "restoring", manifest.id))

        _restore_markers(store, file)  # first, so that they keep out what was forgotten during the backup
        for batch in file.events():
            batch.span = Span(_SOURCE, int(batch.position[0]), int(batch.position[-1]) + 1)
            store.event_writer.write(KeyedEvents([batch]), _SOURCE)
        for name, text in manifest.notes.items():
            store.sources.note(name, text)

        # The old shards were saved at different positions. Resume from the lowest, and keep the
        # others as floors, below which the ledger drops the events that each of them held.
        floors = {}
        for source, layers in manifest.positions.items():
            store.sources.advance(source, lowest := min(layers[0]))
            if uneven := [layer for layer in layers if max(layer) > lowest]:
                floors[source] = uneven
        store.servers.one(control.call("HSET", "description", "floors", msgspec.json.encode(floors)))
        load_batches(store, settings, [], on_iteration=on_iteration)
        store.servers.one(control.call("HDEL", "description", "restoring"))
        store.sources.drop(_SOURCE)
    return manifest


def _restore_markers(store: Store, file: BackupFile) -> None:
    for fields, values in file.fields(Kind.FORGOTTEN):
        store.servers.run(
            [
                shard.call("HSET", "forgotten", *(part for at in places for part in (fields[at], values[at])))
                for shard, places in store.layout.split(keys_from(fields))
            ]
        )
    for ids, expiries in file.fields(Kind.EVENT_ID):
        store.servers.run(
            [
                shard.call("ZADD", "seen", *(part for at in places for part in (expiries[at], ids[at])))
                for shard, places in store.layout.split(keys_from([one[:8] for one in ids]))
            ]
        )
