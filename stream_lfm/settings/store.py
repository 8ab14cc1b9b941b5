"""Where the store is, and what shapes it."""

from dataclasses import dataclass
from typing import Literal

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class StoreSettings:
    redis_url: str | None = option(
        None, "Redis address; unset means the local Redis of the data directory.", secret=True
    )
    redis_timeout: float = option(5.0, "How long to wait for a reply from Redis.", duration=True, minimum=0.1)
    namespace: str = option("default", "Name that keeps this model apart from others in one Redis.")
    feedback: Literal["ratings", "implicit"] | None = option(
        None, "Kind of feedback; unset means what the store holds, or ratings for a new one."
    )
    shards: int | None = option(
        None,
        "Number of store shards; unset means what the store has, or for a new one 4, and 8 on a Cluster.",
        minimum=1,
        maximum=1024,
    )
    data_dir: str | None = option(
        None, "Folder of the local Redis and Kafka; unset means the user data folder."
    )
    cache_mb: int = option(512, "Most memory a worker spends on cached user factors.", minimum=1)
    auto_retrain: bool = option(True, "Retrain whenever the number of ratings has doubled.")
    deletion_memory: float = option(
        30 * 86400.0,
        "How long a delete or a forgotten user keeps older events out.",
        duration=True,
        minimum=0,
    )
    event_id_memory: float = option(86400.0, "How long an event_id is remembered.", duration=True, minimum=0)
    retention: float | None = option(
        None,
        "Age at which a retrain deletes events. It is stored with the namespace, and 0 turns it off.",
        duration=True,
        minimum=0,
    )
    seen_types: tuple[str, ...] | None = option(
        None, "Event types that make an item seen, and so leave it out of a user's lists; unset means all."
    )
    impression_memory: float = option(
        30 * 86400.0, "How long impressions are kept.", duration=True, minimum=1
    )
    click_window: float = option(
        86400.0,
        "How long after an impression an event on a shown item counts for its label.",
        duration=True,
        minimum=0,
    )
