"""Writes this folder's fixtures with the last release of format 1, from made-up events.

    git worktree add /tmp/format-1 1754fc3
    PYTHONPATH=/tmp/format-1 python tests/format_1/generate.py

For each kind of feedback it saves every Redis key of a store, a backup of that store, and the answers
that the release gave.
"""

import base64
import gzip
import json
import random
import tempfile
from pathlib import Path

import redis

from stream_lfm import Recommender
from stream_lfm.events.batch import Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.backup import backup
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.store.layout import FORMAT_VERSION
from stream_lfm.update.updater import Updater

FOLDER = Path(__file__).parent
START = 1_700_000_000
CENTURY = 100 * 365 * 86400  # so that no marker or event id expires before the tests run


def made_up_events():
    """Two taste groups, with repeated pairs, deletes, a forgotten user, listings and one bad record."""
    draw, events = random.Random(1), []
    for at in range(600):
        user, item = draw.randrange(20), draw.randrange(25)
        event = {"user": f"u{user}", "item": f"i{item}", "timestamp": START + at}
        stars = (4 if user % 2 == item % 2 else 1) + draw.choice([0, 0.5, 1])
        events.append(event | ({"op": "delete"} if draw.random() < 0.05 else {"rating": stars}))
    listing = {"op": "set_item", "timestamp": START}
    events[100:100] = [
        listing | {"item": "i1", "title": "Amélie", "tags": ["Comedy", "Romance"]},
        listing | {"item": "i2", "title": "Heat", "available": False},
        {"user": "Zoë 007", "item": "i3", "rating": 0.1, "timestamp": START, "event_id": "once"},
        {"op": "delete", "user": "u1", "item": "never", "timestamp": START + 1_000},
        {"item": "i1", "rating": 3, "timestamp": START},
    ]
    events.insert(550, {"op": "forget_user", "user": "u3", "timestamp": START + 1_000})
    return events


def fill(lfm, events):
    """Two generations, compacted histories, and tails appended after the last retrain."""
    lfm.store.attach(create=True)
    updater = Updater(lfm.store, lfm.settings)
    for start in range(0, len(events), 200):
        piece = events[start : start + 200]
        batch = EventDecoder(lfm.settings, lfm.store.feedback).from_events(piece, START * 10**6)
        batch.span, batch.position = Span("log", start, start + len(piece)), batch.position + start
        updater.apply([batch])
        if start < 400:
            lfm.retrain(force=True)
    updater.flush()
    lfm.store.sources.note("topic", "id")


def stored_keys(client, namespace):
    """The commands that write each key again. DUMP's bytes would tie the fixture to one Redis version."""
    commands = []
    for key in sorted(client.scan_iter(f"lfm:{namespace}:*")):
        kind = client.type(key)
        if kind == b"string":
            commands.append([b"SET", key, client.get(key)])
        elif kind == b"hash":
            commands.append([b"HSET", key, *(part for pair in client.hgetall(key).items() for part in pair)])
        elif kind == b"list":
            commands.append([b"RPUSH", key, *client.lrange(key, 0, -1)])
        else:
            members = client.zrange(key, 0, -1, withscores=True)
            parts = (part for member, score in members for part in (repr(score).encode(), member))
            commands.append([b"ZADD", key, *parts])
    return [[base64.b64encode(part).decode() for part in command] for command in commands]


def generate(url, feedback):
    events = made_up_events()
    settings = {"factors": 4, "half_life": "3650d", "deletion_memory": CENTURY, "event_id_memory": CENTURY}
    with Recommender.connect(url, namespace=feedback, feedback=feedback, shards=3, **settings) as lfm:
        fill(lfm, events)
        (FOLDER / f"{feedback}.backup").unlink(missing_ok=True)
        backup(lfm.store, FOLDER / f"{feedback}.backup")
        fixture = {
            "events": events,
            "ratings": [
                [batch.user_ids[user], batch.item_ids[item], value, int(at) / 1e6]
                for batch in current_ratings(lfm.store)
                for user, item, value, at in zip(batch.user, batch.item, batch.value, batch.time, strict=True)
            ],
            "generation": lfm.status().generation,
            "recommended to u1": [one.item for one in lfm.recommend("u1", 5)],
        }
    with redis.Redis.from_url(url) as client:
        fixture["commands"] = stored_keys(client, feedback)
    (FOLDER / f"{feedback}.json.gz").write_bytes(gzip.compress(json.dumps(fixture).encode(), mtime=0))


if __name__ == "__main__":
    assert FORMAT_VERSION == 1, "run this with the release of format 1 on PYTHONPATH"
    with tempfile.TemporaryDirectory() as scratch:
        server = RedisServer(Path(scratch))
        server.start()
        try:
            for kind in ("ratings", "implicit"):
                generate(server.url, kind)
        finally:
            server.stop()
