"""A second try for records that were set aside, under the present settings."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_lfm.events.decoder import EventDecoder
from stream_lfm.settings import Settings
from stream_lfm.store.rejects import StoredReject
from stream_lfm.store.store import Store
from stream_lfm.update.updater import Updater

_CHUNK = 50_000


class Replayed(NamedTuple):
    applied: int
    ignored: int  # of a type that is now ignored, or applied by an earlier, interrupted replay
    still_rejected: int


def replay_rejects(store: Store, settings: Settings, rejects: Sequence[StoredReject]) -> Replayed:
    """Apply and remove those that can now be read; the others stay."""
    decoder, updater = EventDecoder(settings, store.feedback), Updater(store, settings)
    whole = [reject for reject in rejects if not reject.truncated]
    applied = removed = 0
    for first in range(0, len(whole), _CHUNK):
        chunk = whole[first : first + _CHUNK]
        batch = decoder.decode([one.raw for one in chunk], range(len(chunk)), [one.time for one in chunk])
        failed, batch.rejects = {reject.position for reject in batch.rejects}, []
        # An id makes each count once, should this replay be interrupted or run twice at a time.
        for row, index in enumerate(batch.position.tolist()):
            one = chunk[index]
            batch.event_ids.setdefault(row, f"{one.source}:{one.position}:{one.time}")
        applied += updater.apply([batch]).applied
        mended = [one for index, one in enumerate(chunk) if index not in failed]
        store.rejects.remove(mended)
        removed += len(mended)
    updater.flush()
    return Replayed(applied, removed - applied, len(rejects) - removed)
