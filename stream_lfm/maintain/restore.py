"""Fills an empty namespace, of any shard count, from a backup."""

from dataclasses import replace
from pathlib import Path

import msgspec

from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.maintain.backup_file import BackupFile, Manifest
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.retrain.engine import OnIteration
from stream_lfm.retrain.run import given_settings
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store


def restore(settings: Settings, path: Path, on_iteration: OnIteration | None = None) -> Manifest:
    """An interrupted restore resumes when run again; until then nothing else opens the namespace.

    Settings that this process gives replace those of the backup.
    """
    file = BackupFile(path)
    manifest = file.manifest
    if settings.feedback not in (None, manifest.feedback):
        raise UsageError(
            f"{path} holds {manifest.feedback} feedback, but feedback is set to {settings.feedback}"
        )
    settings = replace(
        settings, feedback=manifest.feedback, **given_settings(settings, manifest.model_settings)
    )
    _claim_namespace(settings, manifest)
    source = f"restore:{manifest.id}"  # the backup may hold the position of an earlier restore

    with Store.open(settings, restoring=manifest.id) as store:
        # Markers first, so that they keep out what was erased during the backup.
        for table, fields, values in file.markers():
            store.markers.restore(table, fields, values)
        for ids, expiries in file.event_ids():
            store.markers.restore_event_ids(ids, expiries)
        for name, text in manifest.notes.items():
            store.sources.note(name, text)
        _restore_positions(store, manifest)
        load_batches(store, settings, file.events(source), on_iteration=on_iteration)
        store.describe(restored_from=manifest.id, restoring=None)
        store.sources.drop(source)
    return manifest


def _claim_namespace(settings: Settings, manifest: Manifest) -> None:
    # Opening would store these settings, in a namespace that may yet be refused.
    with Store.open(replace(settings, event_types={}, retention=None), restoring=manifest.id) as store:
        if store.described("restoring"):
            return
        if store.totals().events or store.sources.progress():
            raise StreamLfmError(f"namespace {settings.namespace!r} is not empty: restore into another one")
        if store.leases.worker_count():
            raise StreamLfmError(f"a worker is running on namespace {settings.namespace!r}: stop it first")
        store.describe(**manifest.stored_settings, restoring=manifest.id)


def _restore_positions(store: Store, manifest: Manifest) -> None:
    """The old shards were saved at different positions, so resume from the lowest.

    The others are kept as restore offsets, below which the writer drops the events that each shard held.
    """
    offsets = {}
    for source, layers in manifest.positions.items():
        store.sources.advance(source, lowest := min(layers[0]))
        if uneven := [layer for layer in layers if max(layer) > lowest]:
            offsets[source] = uneven
    store.describe(floors=msgspec.json.encode(offsets).decode())
