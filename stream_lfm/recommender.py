"""The Python interface to a namespace: every lookup, and direct writes."""

import logging
import os
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stream_lfm.errors import InputError, UsageError
from stream_lfm.events.batch import EventBatch, Op, Reject
from stream_lfm.events.event import Event
from stream_lfm.events.values import shown
from stream_lfm.lookup.arguments import Id
from stream_lfm.lookup.lookups import Lookups
from stream_lfm.settings import Settings
from stream_lfm.settings.loading import PREFIX, load_settings
from stream_lfm.store.generations import Generation
from stream_lfm.store.store import Store

# The writing side is imported on first use, so that a process that only looks up starts quickly.
if TYPE_CHECKING:
    from stream_lfm.kafka.publisher import Publisher
    from stream_lfm.maintain.bulk_load import Loaded
    from stream_lfm.maintain.status import Status
    from stream_lfm.quality.results import Quality
    from stream_lfm.retrain.engine import OnIteration
    from stream_lfm.update.updater import Updater

log = logging.getLogger(__name__)

_EVENTS_PER_WRITE = 50_000  # bounds how long one script holds Redis
# These undo events that Kafka may still hold, so a replay of the topic has to meet them too.
_PUBLISHED_OPS = (Op.DELETE, Op.FORGET_USER, Op.DELETE_ITEM, Op.MERGE_USERS)


class Recommender(Lookups):
    """Thread-safe; make one per process. Connecting and looking up write nothing.

    With `background`, as in a server, a thread loads each new generation while the old one answers.
    Without it, the first lookup after a retrain waits for that load.
    The workers of `serve` share one copy of the items through a private `folder`.
    """

    def __init__(self, settings: Settings, *, background: bool = False, folder: Path | None = None) -> None:
        if not settings.redis_url:
            raise UsageError(
                f"no Redis is set: pass redis_url or set {PREFIX}REDIS_URL; "
                "`stream-lfm services` prints the address of the local one"
            )
        self.settings = settings
        self._updater: Updater | None = None
        self._publisher: Publisher | None = None
        self._writing = threading.Lock()
        store = Store.open(settings, create=False)
        try:
            super().__init__(store, background=background, folder=folder)
        except BaseException:
            store.close()
            raise

    @classmethod
    def connect(
        cls,
        redis_url: str | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        background: bool = False,
        **settings: Any,
    ) -> Self:
        """Any setting as a keyword; the rest come from the environment, then the TOML file `config`."""
        return cls(load_settings(config, redis_url=redis_url, **settings), background=background)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish any solves that are still waiting, and disconnect."""
        try:
            self._flush()
        finally:
            if self._publisher:
                self._publisher.close()
            self._updater = self._publisher = None
            self._reloader.close()
            self.store.close()

    def ingest(self, events: Iterable[Event | Mapping[str, Any]] | Any) -> int:
        """Store Events, dicts or a data frame's rows; lookups reflect them on return.

        Returns how many were new. One bad event raises InputError, and then nothing is written.
        Where `kafka_servers` is set, erasures and merges are also published to the topic.
        """
        self.store.attach(create=False)  # whoever created the namespace decided its kind of feedback
        batch = self._read_frame(events) if hasattr(events, "columns") else self._read_events(events)
        return self.ingest_batch(batch)

    def ingest_batch(self, batch: EventBatch) -> int:
        """`ingest` for events that have been checked already."""
        from stream_lfm.update.updater import Updater

        applied, refused = 0, []
        with self._writing:
            if self.settings.kafka_servers:
                batch = self._publish_erasures(batch)
            for start in range(0, len(batch), _EVENTS_PER_WRITE):
                if self._updater is None:
                    self.store.attach(create=True)
                    self._updater = Updater(self.store, self.settings)
                piece = batch.take(np.arange(start, min(start + _EVENTS_PER_WRITE, len(batch))))
                outcome = self._updater.ingest(replace(piece, span=None, rejects=[]))
                applied += outcome.applied
                refused += outcome.rejects
        if refused:
            raise InputError(_described(refused, "the other events were stored"))
        return applied

    def load(
        self,
        ratings: Any,
        *,
        items: Any = None,
        item_columns: str | None = None,
        retrain: bool = True,
        again: bool = False,
        **reading: Any,
    ) -> "Loaded":
        """Bulk-load a file or data frame, and a catalogue, as `stream-lfm load` does.

        `reading` takes that command's flags for files, such as columns, encoding and dates. Rows that
        were loaded before are skipped, unless `again`. Bad rows are left out, and logged as a warning.
        """
        from stream_lfm.files.options import FileOptions
        from stream_lfm.files.reader import EventFile
        from stream_lfm.maintain.bulk_load import load_batches
        from stream_lfm.maintain.load_file import file_batches, file_marks

        store, settings, options = self.store, self.settings, FileOptions(**reading)
        store.attach(create=False)
        with self._writing, ExitStack() as held:
            files = [
                held.enter_context(
                    EventFile(
                        ratings,
                        settings,
                        store.feedback,
                        options,
                        marks=file_marks(store),
                        event_types=store.event_types,
                    )
                )
            ]
            if items is not None:
                options = options.for_catalogue(item_columns)
                files.append(
                    held.enter_context(EventFile(items, settings, store.feedback, options, catalogue=True))
                )
            for file in files:
                if len(file.bad_rows):
                    log.warning("%s: left out %s", file.name, "; ".join(file.bad_rows.describe()))
            store.attach(create=True)
            batches = file_batches(store, files[0], again=again)
            for catalogue in files[1:]:
                load_batches(store, settings, catalogue.batches(), train=False)
            loaded = load_batches(store, settings, batches, train=retrain)
        self._reloader.load_live()
        return loaded

    def delete(self, user: Id, item: Id) -> None:
        """Remove one rating."""
        self.ingest([Event(op="delete", user=user, item=item)])

    def forget_user(self, user: Id) -> None:
        """Erase everything stored about a user."""
        self.ingest([Event(op="forget_user", user=user)])

    def merge_users(self, source: Id, into: Id) -> None:
        """Move a user's history to another, as when an anonymous visitor logs in."""
        self.ingest([Event(op="merge_users", user=source, into=into)])

    def delete_item(self, item: Id) -> None:
        """Remove an item for good: its listing, and its place in every history."""
        self.ingest([Event(op="delete_item", item=item)])

    def set_item(
        self,
        item: Id,
        *,
        title: str | None = None,
        tags: Sequence[str] | None = None,
        available: bool | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Change an item's listing; what is not given stays as it is, and an attribute of None is removed."""
        self.ingest(
            Event(
                op="set_item", item=item, title=title, tags=tags, available=available, attributes=attributes
            )
        )

    def retrain(
        self, on_iteration: "OnIteration | None" = None, *, force: bool = False, unset: Collection[str] = ()
    ) -> Generation:
        """Run a full ALS and switch to it. `force` accepts a generation less accurate than the live one.

        Model settings are kept from one retrain to the next; those named in `unset` are reset.
        """
        from stream_lfm.retrain.run import retrain

        self._flush()
        self.store.attach(create=False)
        return self._switched(retrain(self.store, self.settings, on_iteration, force=force, unset=unset))

    def rollback(self) -> Generation:
        """Switch to the previous generation, keeping the ratings that arrived since."""
        from stream_lfm.retrain.run import rollback

        self._flush()
        self.store.attach(create=False)
        return self._switched(rollback(self.store))

    def status(self) -> "Status":
        from stream_lfm.maintain.status import read_status

        self.store.attach(create=False)
        return read_status(self.store, self.settings)

    def quality(self) -> "Quality":
        """The lists' live hit rate, and what became of the impressions under each label."""
        from stream_lfm.quality.report import read_quality

        self.store.attach(create=False)
        return read_quality(self.store)

    def _switched(self, generation: Generation) -> Generation:
        self._reloader.load_live()
        return generation

    def _flush(self) -> None:
        with self._writing:
            if self._updater:
                self._updater.flush()

    def _publish_erasures(self, batch: EventBatch) -> EventBatch:
        """Returns the batch as arriving now, so that Kafka's copy of an erasure spares later events."""
        rows = np.flatnonzero(np.isin(batch.op, _PUBLISHED_OPS))
        if not len(rows):
            return batch
        from stream_lfm.events.encoder import encode_batch
        from stream_lfm.kafka.publisher import Publisher

        self._publisher = self._publisher or Publisher(self.settings, self.settings.publish_timeout)
        self._publisher.send(*encode_batch(batch.take(rows)))
        arrival = batch.arrival + (time.time_ns() // 1000 - batch.arrival.min())
        return replace(batch, arrival=arrival, time=np.where(batch.timed, batch.time, arrival))

    def _read_events(self, events: Any) -> EventBatch:
        from stream_lfm.events.decoder import EventDecoder

        if isinstance(events, Event | Mapping):
            events = [events]
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError(f"ingest takes Events, dicts or a data frame, not {shown(events)}")
        decoder = EventDecoder(self.settings, self.store.feedback, self.store.event_types)
        batch = decoder.from_events(events, time.time_ns() // 1000)
        if batch.rejects:
            raise InputError(_described(batch.rejects, "nothing was stored"))
        return batch

    def _read_frame(self, frame: Any) -> EventBatch:
        from stream_lfm.files.reader import EventFile

        with EventFile(frame, self.settings, self.store.feedback, event_types=self.store.event_types) as rows:
            if len(rows.bad_rows):
                raise InputError(f"data frame: {'; '.join(rows.bad_rows.describe())}; nothing was stored")
            return rows.whole()


def _described(rejects: list[Reject], outcome: str) -> str:
    first = min(rejects)
    more = f" (and {len(rejects) - 1:,} more bad events)" if len(rejects) > 1 else ""
    return f"event {first.position}: {first.reason}{more}; {outcome}"
