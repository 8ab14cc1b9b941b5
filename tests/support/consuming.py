"""Running consumers in tests, and reading what they stored."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from stream_lfm.consume.consumer import Consumer
from stream_lfm.consume.offsets import accept_gaps
from stream_lfm.kafka.reader import group_name
from stream_lfm.kafka.topic import Topic
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.store.store import Store
from tests.support.waiting import wait_until


def rating(user, item, value=1, timestamp=1_700_000_000):
    return {"user": str(user), "item": str(item), "rating": value, "timestamp": timestamp}


def clicks(first, last):
    """One event for each of the items first to last - 1."""
    return [rating(number % 7, number) for number in range(first, last)]


def once_each(events):
    return {(event["user"], event["item"]): 1 for event in events}


def stored(settings):
    """{(user, item): value}"""
    with Store.open(settings, create=False) as store:
        return {
            (batch.user_ids[user], batch.item_ids[item]): value
            for batch in current_ratings(store)
            for user, item, value in zip(batch.user, batch.item, batch.value.tolist(), strict=True)
        }


def drain(settings, start_at=None, skips=()):
    consumer = Consumer(settings, start_at, skips)
    consumer.run(threading.Event(), drain=True)
    return consumer.tally


def group_of(settings):
    with Store.open(settings) as store:
        return group_name(settings, store.id)


def accept(settings):
    """The causes of the gaps that were accepted."""
    with Topic(settings) as topic, Store.open(settings) as store:
        return [gap.cause for gap in accept_gaps(topic, store)]


@contextmanager
def consuming(settings):
    """Yield a ready consumer; its `done` future holds whatever stopped it, which is raised at the end."""
    consumer, stop = Consumer(settings), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        consumer.done = pool.submit(consumer.run, stop)
        try:
            wait_until(lambda: consumer.ready.is_set() or consumer.done.done())
            yield consumer
        finally:
            stop.set()
        consumer.done.result()
