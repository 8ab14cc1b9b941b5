"""A store at a glance."""

import logging
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import msgspec

from stream_lfm.errors import UnavailableError
from stream_lfm.kafka.topic import Topic
from stream_lfm.retrain.run import given_settings
from stream_lfm.settings import Settings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.sources import parse_source
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)


class Status(msgspec.Struct, kw_only=True):
    namespace: str
    feedback: str
    shards: int
    ratings: int
    users: int
    items: int
    events: int  # ever applied
    rejected: int
    lag: int | None  # records in Kafka that are not applied yet; None if Kafka is unset or down
    generation: int | None
    generation_age: float | None  # seconds
    factors: int | None
    previous_generation: int | None
    settings: dict[str, Any]  # of the live generation, which retrains keep; None where nobody gave one


def read_status(store: Store, settings: Settings) -> Status:
    totals, pointers = store.totals(), store.generations.pointers()
    live, previous = store.generations.get(pointers.live), store.generations.get(pointers.previous)
    return Status(
        namespace=settings.namespace,
        feedback=store.feedback,
        shards=len(store.layout.shards),
        ratings=totals.ratings,
        users=totals.users,
        items=totals.items,
        events=totals.events,
        rejected=totals.rejected,
        lag=_lag(store, settings) if settings.kafka_servers else None,
        generation=live.number if live else None,
        generation_age=round(time.time() - live.created, 1) if live else None,
        factors=live.params.factors if live else None,
        previous_generation=previous.number if previous else None,
        settings=asdict(ModelSettings()) | given_settings(ModelSettings(), live.settings if live else {}),
    )


def _lag(store: Store, settings: Settings) -> int | None:
    positions = {source: progress.lowest for source, progress in store.sources.progress().items()}
    lag = 0
    try:
        for name in _topics(settings.topic, positions):
            with Topic(settings, name) as topic:
                lag += topic.lag(positions).events
    except UnavailableError as error:
        log.warning("The lag is unknown. %s", error)
        return None
    return lag


def _topics(configured: str, sources: Iterable[str]) -> set[str]:
    """With the topic left at its default, a store that reads others is measured against those."""
    read = {source.topic for source in map(parse_source, sources) if source}
    return read if read and configured == Settings().topic and configured not in read else {configured}
