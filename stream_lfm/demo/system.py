"""Sets the demo up: throwaway servers, a trained model, and the system running on them."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from tempfile import TemporaryDirectory

from stream_lfm.demo.player import Deliver
from stream_lfm.demo.sources import EventSource
from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.local.address import is_free
from stream_lfm.local.services import local_kafka, local_redis
from stream_lfm.local.system import running_system
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.recommender import Recommender
from stream_lfm.settings import Settings
from stream_lfm.settings.http import HttpSettings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_RETRAIN_SECONDS = 60.0


@dataclass(frozen=True)
class DemoSystem:
    url: str
    through: str  # "kafka", or "direct" where no broker could be had
    lfm: Recommender
    deliver: Deliver


@contextmanager
def demo_system(given: Settings, source: EventSource, stop: threading.Event) -> Iterator[DemoSystem]:
    with ExitStack() as held:
        folder = held.enter_context(TemporaryDirectory(prefix="stream-lfm-demo-"))
        settings = held.enter_context(local_redis(_throwaway(given, source.feedback, folder)))
        log.info("Starting Redis and Kafka, and training on %s events", f"{sum(map(len, source.past)):,}")
        with ThreadPoolExecutor(1) as pool:
            broker = pool.submit(held.enter_context, local_kafka(settings))
            with Store.open(settings) as store:
                load_batches(store, settings, source.past)
        try:
            settings = broker.result()
        except UnavailableError as error:
            log.warning("No Kafka, so events go straight to the updater: %s", str(error).splitlines()[0])
        lfm = held.enter_context(Recommender(settings, background=True))
        url = held.enter_context(running_system(settings, _RETRAIN_SECONDS, stop))
        if settings.kafka_servers:
            publisher = held.enter_context(Publisher(settings))
            yield DemoSystem(url, "kafka", lfm, _through_kafka(publisher, lfm.store, stop))
        else:
            yield DemoSystem(url, "direct", lfm, lfm.ingest_batch)


def _throwaway(given: Settings, feedback: str, folder: str) -> Settings:
    """Only model and HTTP settings carry over, so the demo never writes to a user's own servers."""
    kept = {
        field.name: getattr(given, field.name) for field in (*fields(ModelSettings), *fields(HttpSettings))
    }
    kept.update(feedback=feedback, data_dir=folder)
    settings = Settings(**kept)
    return (
        replace(settings, port=0)
        if settings.port == Settings.port and not is_free(settings.port)
        else settings
    )


def _through_kafka(publisher: Publisher, store: Store, stop: threading.Event) -> Deliver:
    """Publish, and return once lookups reflect the events."""

    def deliver(batch: EventBatch) -> None:
        wanted = publisher.send(*encode_batch(batch)).positions
        while not stop.wait(0.001):
            visible = store.sources.visible()
            if all(visible.get(source, 0) >= position for source, position in wanted.items()):
                return

    return deliver
