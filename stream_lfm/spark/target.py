"""How a task reaches the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import NamedTuple, Self

from stream_lfm.errors import UnavailableError
from stream_lfm.retrain.engine import Job
from stream_lfm.settings import Settings
from stream_lfm.settings.store import StoreSettings
from stream_lfm.store.store import Store


class Target(NamedTuple):
    """Travels inside tasks, never in Spark's properties, which its UI and event log show."""

    settings: Settings
    generation: str

    @classmethod
    def of(cls, job: Job) -> Self:
        """With the store's settings alone: executors get no Kafka password or API key."""
        chosen = {field.name: getattr(job.store.settings, field.name) for field in fields(StoreSettings)}
        return cls(Settings(**chosen), job.generation)

    @contextmanager
    def store(self) -> Iterator[Store]:
        with Store.open(self.settings, create=False) as store:
            # A Redis that is not the driver's would read as a store with no ratings.
            if not store.generations.all_are(self.generation, "writing"):
                raise UnavailableError(
                    "Redis does not have the generation being built: it has lost it, or redis_url leads to "
                    "another server from here than from the driver"
                )
            yield store
