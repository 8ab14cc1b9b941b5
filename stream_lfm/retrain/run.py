"""One retrain or rollback, from taking the lease to dropping old generations."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any, Literal

from stream_lfm.errors import RetrainRefusedError, StreamLfmError, UnavailableError
from stream_lfm.retrain import gate
from stream_lfm.retrain.engine import Engine, Job, OnIteration
from stream_lfm.retrain.local import train_locally
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.generations import Generation, LeaseLostError
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import catch_up, has_abandoned_work, recover
from stream_lfm.update.solver import FoldInSolver

log = logging.getLogger(__name__)

Trigger = Literal["manual", "schedule", "growth"]

# Below this many ratings a retrain takes a moment, and each new rating tells a lot.
_SMALL_STORE = 2_000


def retrain(
    store: Store,
    settings: ModelSettings,
    on_iteration: OnIteration | None = None,
    *,
    engine: Engine = train_locally,
    force: bool = False,
) -> Generation:
    """Train and switch, after any retrain that is running. `force` accepts a less accurate generation."""
    with turn(store) as token:
        return build_and_switch(store, token, settings, "manual", on_iteration, engine, force)


def rollback(store: Store) -> Generation:
    """Switch to the previous generation, brought up to date with every rating."""
    with turn(store) as token:
        previous = store.generations.get(store.generations.pointers().previous)
        if previous is None or not store.generations.all_are(previous.id, "complete"):
            raise StreamLfmError("there is no previous generation to roll back to")
        _switch(FoldInSolver(store, previous), token, previous, store.totals().events, revision=None)
        return previous


@contextmanager
def turn(store: Store) -> Iterator[str]:
    """Wait for the retrain lease."""
    announce_at = time.monotonic() + 1
    while True:
        with store.generations.lease() as token:
            if token:
                yield token
                return
        if time.monotonic() > announce_at:
            log.info("Waiting for another retrain to finish.")
            announce_at = float("inf")
        time.sleep(0.05)


def has_ratings(store: Store) -> bool:
    return any(store.servers.run([shard.call("EXISTS", "names:user") for shard in store.layout.shards]))


def build_and_switch(
    store: Store,
    token: str,
    settings: ModelSettings,
    trigger: Trigger,
    on_iteration: OnIteration | None = None,
    engine: Engine = train_locally,
    force: bool = False,
) -> Generation:
    store.attach(create=True)
    if not has_ratings(store):
        raise StreamLfmError(f"namespace {store.settings.namespace!r} has no ratings to train on")
    store.generations.collect(token)
    store.erasure.expire_markers(store.settings.deletion_memory)
    try:
        return _build_and_switch(store, token, settings, trigger, on_iteration, engine, force)
    finally:
        # Also after a failure: half a generation could keep Redis full, and events out.
        with suppress(UnavailableError, LeaseLostError):  # then the next retrain collects
            store.generations.collect(token)


def _build_and_switch(
    store: Store,
    token: str,
    settings: ModelSettings,
    trigger: Trigger,
    on_iteration: OnIteration | None,
    engine: Engine,
    force: bool,
) -> Generation:
    started, generations = time.time(), store.generations
    revision, events = store.revision(), store.totals().events
    live = ItemFactorCache.load(store)
    if live and not generations.all_are(live.generation.id, "complete"):
        force = True  # what is left of it is no yardstick
    chosen: dict[str, Any] = {field.name: getattr(settings, field.name) for field in fields(ModelSettings)}
    chosen["factors"] = settings.factors or (live.generation.params.factors if live else None)
    name = secrets.token_hex(6)
    generations.mark(name, "writing")
    built = engine(Job(store, ModelSettings(**chosen), name, live, on_iteration))
    if not generations.all_are(name, "writing"):
        raise UnavailableError("Redis lost part of the new generation while it was being written")

    totals = store.totals()
    record = Generation(
        id=name,
        number=max((one.number for one in generations.recent()), default=0) + 1,
        created=time.time(),
        seconds=time.time() - started,
        ratings=totals.ratings,
        users=totals.users,
        items=totals.items,
        trigger=trigger,
        settings=chosen,
        history=built.history,
        params=built.params,
    )
    refresher = FoldInSolver(store, record)
    assert refresher.mirror is not None
    if not gate.is_finite(built, refresher.mirror):
        _refuse(store, token, "its factors are not finite", None, events)
    if (
        live
        and totals.events != events
        and not force
        and (reason := gate.objection(store, built.users, refresher.mirror, live))
    ):
        record.refused = reason
        _refuse(store, token, reason, record, events)
    generations.mark(name, "complete")
    _switch(refresher, token, record, events, revision)
    return record


def _refuse(store: Store, token: str, reason: str, record: Generation | None, events: int) -> None:
    retrain_at = max(store.generations.pointers().retrain_at, store.totals().ratings * 5 // 4 + 1)
    store.generations.switch(token, record, retrain_at=retrain_at, trained_events=events)
    raise RetrainRefusedError(f"the new generation was not promoted: {reason}")


def _switch(refresher: FoldInSolver, token: str, record: Generation, events: int, revision: object) -> None:
    """`revision` is the store's from before the generation read its ratings."""
    store = refresher.store
    if store.revision() != revision:
        catch_up(refresher)
    # If this process dies after the switch, the mark makes a worker finish the last catch-up.
    store.dirty_flags.mark(refresher.writer)
    store.generations.switch(
        token,
        record,
        live=record.id,
        previous=store.generations.pointers().live or "",
        retrain_at=_outgrown_at(store.totals().ratings, record),
        trained_events=events,
    )
    refresher.unpin()
    if has_abandoned_work(refresher):
        recover(refresher)
    elif store.revision() != revision:
        catch_up(refresher)
    store.dirty_flags.unmark(refresher.writer)


def _outgrown_at(ratings: int, record: Generation) -> int:
    if record.trigger == "growth":
        return ratings * 5 // 4 + 1 if ratings < _SMALL_STORE else 2 * ratings
    return max(2 * ratings, _SMALL_STORE)  # someone chose this generation, so do not replace it lightly
