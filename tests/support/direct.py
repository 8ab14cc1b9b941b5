"""Drives a store without Kafka, and looks inside it."""

import time
from dataclasses import replace

import numpy as np

from stream_lfm.events.batch import Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.maintain.check import check
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.store.keyed_events import KeyedEvents
from stream_lfm.store.layout import key_of
from stream_lfm.store.store import Store
from stream_lfm.update.updater import Updater

START = 1_700_000_000


def rate(user, item, rating, at=0, **more):
    return {"user": user, "item": item, "rating": rating, "timestamp": START + at, **more}


def delete(user, item, at):
    return {"op": "delete", "user": user, "item": item, "timestamp": START + at}


def forget(user, at):
    return {"op": "forget_user", "user": user, "timestamp": START + at}


def delete_item(item, at):
    return {"op": "delete_item", "item": item, "timestamp": START + at}


def merge_users(user, into, at):
    return {"op": "merge_users", "user": user, "into": into, "timestamp": START + at}


def random_events(seed, count, users=30, items=40, deletes=0.0, start=0):
    """Two taste groups; some events are late, and some share a timestamp."""
    random = np.random.default_rng(seed)
    events = []
    for number in range(count):
        user, item = int(random.integers(users)), int(random.integers(items))
        at = start + max(0, number // 2 - int(random.integers(50)) * (random.random() < 0.2))
        stars = (4 if user % 2 == item % 2 else 1) + int(random.integers(2))
        pair = f"u{user}", f"i{item}"
        events.append(delete(*pair, at) if random.random() < deletes else rate(*pair, stars, at))
    return events


class Direct:
    def __init__(self, settings, **changes):
        self.settings = replace(settings, **changes)
        self.store = Store.open(self.settings)
        self.updater = Updater(self.store, self.settings)

    def batch(self, events, start=None, source="log"):
        decoder = EventDecoder(self.settings, self.store.feedback, self.store.event_types)
        batch = decoder.from_events(events, int(time.time() * 1e6))
        if start is not None:
            batch.span = Span(source, start, start + len(events))
            batch.position = batch.position + start
            batch.rejects = [reject._replace(position=reject.position + start) for reject in batch.rejects]
        return batch

    def ingest(self, *events):
        return self.updater.ingest(self.batch(list(events)))

    def apply(self, events, start, source="log"):
        return self.updater.apply([self.batch(events, start, source)])

    def write_and_die(self, events, start=None):
        """What a worker leaves when it is killed before its solves, once its dirty flag has expired."""
        written = self.store.event_writer.write(KeyedEvents([self.batch(events, start)]), "dead")
        self.store.servers.run(
            [shard.call("HSET", "writers", "dead", 0) for shard in self.store.layout.shards]
        )
        return written

    def ratings(self):
        return {
            (batch.user_ids[user], batch.item_ids[item]): (value, at / 1e6)
            for batch in current_ratings(self.store)
            for user, item, value, at in zip(batch.user, batch.item, batch.value, batch.time, strict=True)
        }

    def row(self, side, name):
        live = self.store.generations.live()
        return self.store.factors.read(live.id, side, np.array([key_of(name)]), live.params.width)

    def rows(self, side):
        live = self.store.generations.live()
        pieces = self.store.factors.scan(live.id, side, live.params.width)
        return {
            key: vector.tobytes()
            for rows in pieces
            for key, vector in zip(rows.keys, rows.vectors, strict=True)
        }

    def dump(self):
        """Every Redis key of the namespace, with all its bytes."""

        def run(*command):
            return self.store.servers.one((0, command))

        readers = {
            b"string": lambda key: [run("GET", key)],
            b"hash": lambda key: sorted(run("HGETALL", key)),
            b"list": lambda key: run("LRANGE", key, 0, -1),
            b"zset": lambda key: run("ZRANGE", key, 0, -1, "WITHSCORES"),
        }
        keys = run("KEYS", f"lfm:{self.settings.namespace}:*")
        return {key: b"".join(readers[run("TYPE", key)](key)) for key in keys}

    def assert_sound(self, expected):
        """The store holds exactly these ratings, with every count right and every row solved."""
        assert self.ratings() == expected
        report = check(self.store, self.settings)
        assert (report.damage, report.waiting) == ({}, 0)
        users, items = ({pair[side] for pair in expected} for side in (0, 1))
        assert self.store.totals()[:3] == (len(expected), len(users), len(items))
