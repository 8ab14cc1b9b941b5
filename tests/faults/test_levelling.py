"""A store whose ratings only change does not grow."""

import numpy as np

from stream_lfm.events.batch import EventBatch, Op
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.maintain.check import check
from stream_lfm.retrain.run import retrain
from tests.faults.redis_setups import ask
from tests.support.direct import START, Direct
from tests.support.servers import started
from tests.support.waiting import wait_until

USERS, ITEMS, PAIRS, ROUNDS = 1_000, 500, 50_000, 20


def test_memory_and_keys_level_off_over_20_retrains_and_a_million_changes(settings, tmp_path):
    random = np.random.default_rng(0)
    pairs = random.choice(USERS * ITEMS, PAIRS, replace=False)
    names = [str(number) for number in range(USERS)]
    with started(RedisServer(tmp_path)) as server:
        direct, memory, keys = Direct(settings, redis_url=server.url, iterations=2), [], []
        for turn in range(ROUNDS + 1):
            for piece in np.array_split(random.permutation(pairs), 5):
                count = len(piece)
                user, item = np.divmod(piece.astype(np.int32), ITEMS)
                op = np.where(random.random(count) < 0.02, Op.DELETE, Op.RATE).astype(np.int8)
                stars, time = (
                    random.integers(1, 6, count).astype(float),
                    np.full(count, (START + turn) * 10**6),
                )
                direct.updater.ingest(
                    EventBatch(names, names[:ITEMS], op, user, item, stars, time, np.arange(count))
                )
            retrain(direct.store, direct.settings)
            wait_until(lambda: ask(server, "INFO", "memory")["lazyfree_pending_objects"] == 0)
            info = ask(server, "INFO", "memory")
            memory.append(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])
            keys.append(ask(server, "DBSIZE"))
        assert check(direct.store, direct.settings).ok
    # The change feed is capped far above what this run writes, and accounts for the slack.
    assert max(memory[-5:]) < 1.1 * max(memory[3:8])
    assert max(keys[-5:]) < 1.1 * max(keys[3:8])
