"""Workload W: seeded ratings with the shape of a large public film data set.

70,000 users, 10,700 items and 10M distinct ratings. Activity is log-normal (sigma 1.1 for users, 1.7 for
items); ratings are biases plus a low-rank part plus noise, in half stars. Users also lean towards the items
of their own genre, so that a ranking model has more than popularity to learn.
"""

from typing import NamedTuple

import numpy as np

USERS, ITEMS, RATINGS = 70_000, 10_700, 10_000_000
RANK, GENRES = 10, 20
_USERS_PER_BLOCK = 2_000
_START_US = 1_600_000_000_000_000


class Workload(NamedTuple):
    """Event e is users[e] giving items[e] the rating ratings[e]; no pair comes twice."""

    users: np.ndarray  # int32
    items: np.ndarray  # int32
    ratings: np.ndarray  # float32
    shape: tuple[int, int]

    def take(self, events) -> "Workload":
        """The events picked by a slice, a mask or an index array."""
        return Workload(self.users[events], self.items[events], self.ratings[events], self.shape)

    def split(self, held_out: int) -> tuple["Workload", "Workload"]:
        """All but the last `held_out` events, and those."""
        cut = len(self.users) - held_out
        return self.take(slice(cut)), self.take(slice(cut, None))

    def times_us(self) -> np.ndarray:
        """Event times, one a second."""
        return _START_US + 1_000_000 * np.arange(len(self.users))

    def matrix(self):
        from scipy import sparse

        return sparse.csr_matrix((self.ratings, (self.users, self.items)), self.shape)


def shuffled(scale: float = 1.0, seed: int = 0) -> Workload:
    """W in random order. `scale` multiplies users and ratings, and items too when above 1."""
    random = np.random.default_rng(seed)
    grouped = _by_user(scale, random)
    order = np.arange(len(grouped.users), dtype=np.int32)
    random.shuffle(order)
    return grouped.take(order)


def bursty(scale: float = 1.0, seed: int = 0, burst: int = 20, overlap: int = 10) -> Workload:
    """The same ratings in time order: users rate `burst` items a sitting on average, `overlap` at a time."""
    random = np.random.default_rng(seed)
    grouped = _by_user(scale, random)
    count = len(grouped.users)
    opens = random.random(count, np.float32) < 1 / burst
    opens[0] = True
    opens[1:] |= grouped.users[1:] != grouped.users[:-1]
    lengths = np.diff(np.flatnonzero(opens), append=count)
    starts = random.integers(0, count, len(lengths)) - overlap * (np.cumsum(lengths) - lengths)
    return grouped.take(np.argsort(np.repeat(starts, lengths) + overlap * np.arange(count), kind="stable"))


def _by_user(scale: float, random: np.random.Generator) -> Workload:
    """The ratings grouped by user, each user's in random order."""
    user_count, item_count = round(USERS * scale), round(ITEMS * max(scale, 1))
    counts = _activity(user_count, round(RATINGS * scale), ITEMS // 2, random)
    popularity = random.lognormal(0, 1.7, item_count)
    item_genres = random.integers(0, GENRES, item_count)
    user_genres = random.integers(0, GENRES, user_count)
    item_tastes = random.standard_normal((item_count, RANK), np.float32) * 0.42
    user_tastes = random.standard_normal((user_count, RANK), np.float32) * 0.42
    item_biases, user_biases = random.normal(0, 0.4, item_count), random.normal(0, 0.4, user_count)
    # One table of draws per genre, in which an item has as many places as it is likely.
    appeal = [popularity * np.where(item_genres == genre, 10, 1) for genre in range(GENRES)]
    places = np.linspace(0, 1, 50 * item_count, endpoint=False)
    draws = np.stack(
        [np.searchsorted(np.cumsum(odds) / odds.sum(), places).astype(np.int32) for odds in appeal]
    )

    users = np.repeat(np.arange(user_count, dtype=np.int32), counts)
    items, ratings = np.empty(len(users), np.int32), np.empty(len(users), np.float32)
    done = 0
    for first in range(0, user_count, _USERS_PER_BLOCK):
        members = slice(first, first + _USERS_PER_BLOCK)
        block = slice(done, done := done + counts[members].sum())
        u = users[block]
        i = items[block] = _distinct_items(counts[members], user_genres[members], draws, random)
        exact = 3.5 + user_biases[u] + item_biases[i] + np.einsum("ij,ij->i", user_tastes[u], item_tastes[i])
        ratings[block] = np.clip(np.rint(2 * (exact + random.normal(0, 0.7, len(u)))) / 2, 0.5, 5)
    return Workload(users, items, ratings, (user_count, item_count))


def _activity(user_count: int, total: int, most: int, random: np.random.Generator) -> np.ndarray:
    """Ratings per user, from 1 to `most`, adding up to `total`."""
    shares = random.lognormal(0, 1.1, user_count)
    counts = np.ones(user_count, np.int64)
    while missing := total - counts.sum():
        shares[counts == most] = 0
        counts = np.minimum(counts + random.multinomial(missing, shares / shares.sum()), most)
    return counts


def _distinct_items(counts, genres, draws, random: np.random.Generator) -> np.ndarray:
    """`counts[u]` different items for each user u, drawing again for every repeat."""
    pending, finished = np.empty(0, np.int64), []
    missing = counts
    while missing.any():
        users = np.repeat(np.arange(len(counts)), missing)
        drawn = users << 32 | draws[genres[users], random.integers(0, draws.shape[1], len(users))]
        pairs = np.sort(np.concatenate([pending, np.sort(drawn)]), kind="stable")
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        missing = np.where(missing, counts - np.bincount(pairs >> 32, minlength=len(counts)), 0)
        complete = missing[pairs >> 32] == 0
        finished.append(pairs[complete])
        pending = pairs[~complete]
    pairs = np.concatenate(finished)
    order = np.argsort(pairs >> 32 << 32 | random.integers(0, 1 << 32, len(pairs)))
    return pairs[order] & 0xFFFFFFFF
