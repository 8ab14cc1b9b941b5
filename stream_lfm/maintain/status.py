"""A store at a glance."""

import time

import msgspec

from stream_lfm.log.topic import Topic
from stream_lfm.settings import Settings
from stream_lfm.store.store import Store


class Status(msgspec.Struct, kw_only=True):
    namespace: str
    feedback: str
    shards: int
    ratings: int
    users: int
    items: int
    events: int  # ever applied
    rejected: int
    lag: int | None  # records in Kafka that are not applied yet; None without Kafka
    generation: int | None
    generation_age: float | None  # seconds
    factors: int | None
    previous_generation: int | None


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
    )


def _lag(store: Store, settings: Settings) -> int:
    with Topic(settings) as topic:
        return topic.lag(
            {source: progress.lowest for source, progress in store.sources.progress().items()}
        ).events
