import numpy as np
import pytest

from stream_lfm.model.params import COUNT
from stream_lfm.store.factors import FactorRows
from stream_lfm.store.layout import Side, keys_of
from stream_lfm.store.servers import PendingWrites
from stream_lfm.update.user_cache import UserCache
from tests.support.direct import Direct, random_events, rate

USERS = keys_of([b"%d" % user for user in range(6_000)])


class Cached:
    """A cache of about 2,400 rows, over a store in which user n has n + 1 ratings."""

    def __init__(self, settings):
        direct = Direct(settings, cache_mb=1)
        direct.ingest(*random_events(0, 20))
        direct.write_and_die([rate(str(user), "i1", 3) for user in range(len(USERS))])  # or no row is saved
        self.store, self.live = direct.store, direct.store.generations.live()
        self.saves = PendingWrites(self.store.servers)
        self.cache = UserCache(self.store, self.live, self.saves)
        self.truth = np.zeros((len(USERS), self.live.params.width), np.float32)
        self.version = 0
        self.save(np.arange(len(USERS)))
        self.saves.wait()

    def save(self, users):
        self.version += 1
        self.truth[users, 0], self.truth[users, COUNT] = self.version, users + 1
        rows = FactorRows(USERS[users], np.full(len(users), self.version), users + 1, self.truth[users])
        self.saves.send(self.store.factors.save_calls(self.live.id, Side.USER, rows))
        return rows

    def assert_current(self, users):
        numbers = self.cache.numbers(USERS[users])
        np.testing.assert_array_equal(self.cache.rows[numbers], self.truth[users])
        np.testing.assert_array_equal(self.cache.counts[numbers], users + 1)


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_reads_and_writes_gives_current_rows_within_the_bound(settings, seed):
    cached, random = Cached(settings), np.random.default_rng(seed)
    cache = cached.cache
    for _ in range(60):
        users = random.integers(len(USERS), size=random.choice([1, 300, 1_500, 2_000, 9_000]))
        kind = random.choice(["read", "own write", "other's write"])
        if kind == "own write":
            cache.put(cached.save(np.unique(users)))
        elif kind == "other's write":
            cached.save(np.unique(users))
            cached.saves.wait()
            cache.others_wrote()
            for some in np.array_split(np.arange(len(USERS)), 4):  # a small solve tolerates no old row
                cached.assert_current(some)
        else:
            cached.assert_current(users)
            assert len(cache.rows) <= max(cache.capacity, len(set(users)))


def test_a_full_cache_keeps_the_users_with_most_ratings(settings, monkeypatch):
    cached = Cached(settings)
    for users in np.array_split(np.random.default_rng(0).permutation(len(USERS)), 30):
        cached.assert_current(users)
    monkeypatch.setattr(cached.store.factors, "read", lambda *_: pytest.fail("a heavy user was dropped"))
    cached.assert_current(np.arange(len(USERS) - cached.cache.capacity // 2, len(USERS)))
