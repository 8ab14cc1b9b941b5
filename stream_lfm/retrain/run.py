"""One retrain or rollback, from taking the lease to dropping old generations."""

import secrets
import time
import zlib
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any, Literal, NoReturn

from stream_lfm.errors import RetrainRefusedError, StreamLfmError, UnavailableError, UsageError
from stream_lfm.retrain import gate
from stream_lfm.retrain.engine import Engine, Job, OnIteration
from stream_lfm.retrain.local import train_locally
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.generations import Generation, LeaseLostError
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.store import Store
from stream_lfm.update.recovery import catch_up, dirty, recover, recover_expired
from stream_lfm.update.solver import FoldInSolver

Trigger = Literal["manual", "schedule", "growth"]

_DEFAULTS = asdict(ModelSettings())


def given_settings(
    settings: ModelSettings, kept: dict[str, Any], unset: Collection[str] = ()
) -> dict[str, Any]:
    """The model settings that someone has given, now or for an earlier retrain, and has not unset."""
    given = {
        name: getattr(settings, name) for name in _DEFAULTS if getattr(settings, name) != _DEFAULTS[name]
    }
    for name in unset:
        if name not in _DEFAULTS:
            raise UsageError(f"cannot unset {name!r}: the model's settings are {', '.join(_DEFAULTS)}")
        if name in given:
            raise UsageError(f"cannot unset {name}, as a flag, a variable or the settings file also sets it")
    return {
        name: kept[name] for name in _DEFAULTS if name not in unset and kept.get(name) is not None
    } | given


def stored_settings_checksum(store: Store) -> int:
    """0 for none, as a pointer that was never set reads."""
    return zlib.crc32("".join(store.stored_settings().values()).encode())


def retrain(
    store: Store,
    settings: ModelSettings,
    on_iteration: OnIteration | None = None,
    *,
    engine: Engine = train_locally,
    force: bool = False,
    unset: Collection[str] = (),
) -> Generation:
    """Train and switch, after any retrain that is running.

    `force` accepts a less accurate generation. `unset` names kept settings that go back to their defaults.
    """
    with store.leases.hold("retrain", wait=True) as token:
        return build_and_switch(store, token, settings, "manual", on_iteration, engine, force, unset)


def rollback(store: Store) -> Generation:
    """Switch to the previous generation and its settings, brought up to date with every rating."""
    with store.leases.hold("retrain", wait=True) as token:
        previous = store.generations.get(store.generations.pointers().previous)
        if previous is None or not store.generations.all_are(previous.id, "complete"):
            raise StreamLfmError("there is no previous generation to roll back to")
        _switch(FoldInSolver(store, previous), token, previous, _seen(store), revision=None)
        return previous


def build_and_switch(
    store: Store,
    token: str,
    settings: ModelSettings,
    trigger: Trigger,
    on_iteration: OnIteration | None = None,
    engine: Engine = train_locally,
    force: bool = False,
    unset: Collection[str] = (),
) -> Generation:
    """`token` is that of the retrain lease."""
    if not store.histories.any():
        raise StreamLfmError(f"namespace {store.settings.namespace!r} has no ratings to train on")
    store.attach(create=True)
    live = store.generations.live()
    given = given_settings(settings, live.settings if live else {}, unset)
    store.generations.collect(token)
    solver, expired = FoldInSolver(store), False
    try:
        with ExitStack() as held:
            # What retention deletes leaves the live generation stale, should no new one replace it.
            held.enter_context(dirty(solver))
            if not (expired := store.erasure.expire()):
                held.close()
            return _build_and_switch(store, token, given, trigger, on_iteration, engine, force)
    except RetrainRefusedError:
        if expired:
            recover(solver)
        raise
    finally:
        # Also after a failure: half a generation could keep Redis full, and events out.
        with suppress(UnavailableError, LeaseLostError):  # then the next retrain collects
            store.generations.collect(token)


def _build_and_switch(
    store: Store,
    token: str,
    given: dict[str, Any],
    trigger: Trigger,
    on_iteration: OnIteration | None,
    engine: Engine,
    force: bool,
) -> Generation:
    started, generations = time.time(), store.generations
    revision, seen = store.revision(), _seen(store)
    live = ItemFactorCache.load(store)
    if live and not generations.all_are(live.generation.id, "complete"):
        force = True  # a part of a generation is nothing to compare with
    name = secrets.token_hex(6)
    generations.mark(name, "writing")
    built = engine(Job(store, ModelSettings(**given), name, live, on_iteration))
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
        settings=given,
        history=built.history,
        params=built.params,
    )
    solver = FoldInSolver(store, record)
    assert solver.items is not None
    if reason := gate.defect(built, solver.items):
        _refuse(store, token, reason, None, seen)
    if (
        live
        and totals.events != seen["trained_events"]
        and not force
        and (reason := gate.objection(store, built.users, solver.items, live))
    ):
        record.refused = reason
        _refuse(store, token, reason, record, seen)
    generations.mark(name, "complete")
    _switch(solver, token, record, seen, revision)
    return record


def _refuse(
    store: Store, token: str, reason: str, record: Generation | None, seen: dict[str, int]
) -> NoReturn:
    store.generations.switch(token, record, **_finished(store, seen))
    raise RetrainRefusedError(f"the new generation was not promoted: {reason}")


def _switch(
    solver: FoldInSolver, token: str, record: Generation, seen: dict[str, int], revision: object
) -> None:
    """`revision` is the store's from before the generation read its ratings."""
    store = solver.store
    with dirty(solver):  # if this process dies after the switch, a worker finishes the last catch-up
        if store.revision() != revision:
            catch_up(solver)
        previous = store.generations.pointers().live or ""
        store.generations.switch(
            token, record, live=record.id, previous=previous, retry_at=0, **_finished(store, seen)
        )
        solver.unpin()
        if not recover_expired(solver) and store.revision() != revision:
            catch_up(solver)


def _seen(store: Store) -> dict[str, int]:
    """The pointers by which a schedule later tells whether anything has changed."""
    return {"trained_events": store.totals().events, "trained_settings": stored_settings_checksum(store)}


def _finished(store: Store, seen: dict[str, int]) -> dict[str, int]:
    return seen | {"trained_ratings": store.totals().ratings, "attempts": 0}
