"""The signals that a score blends. To add one, write a function of a `Profile` and list it in `SIGNALS`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numba import boolean, float32, float64, int32, int64
from numpy.typing import NDArray

from stream_lfm.maths import problem
from stream_lfm.maths.jit import kernel, reads
from stream_lfm.maths.problem import ENTRIES, TABLE, TargetMap, target_of
from stream_lfm.maths.solve import Floats
from stream_lfm.model import fold_in
from stream_lfm.model.evidence import Evidence, ItemFeatures, Queries, Unrated, Votes
from stream_lfm.model.fold_in import TrainingSide, instant_start, vote_weights
from stream_lfm.model.params import Params
from stream_lfm.model.rows import Numbers, Rows
from stream_lfm.model.table import ItemTable, Mask

MAX_HISTORY = 10_000  # the latest entries that shape a list, which bounds the cost of a bot
SHORT_HISTORY = 5  # entries at which a history counts as half short
SHORT_REACH, LONG_REACH = 30, 100  # the latest entries that vote
TIED_REACH = 5  # times as many vote where they cannot be told apart by time
TIE_ORDER = 0.15  # how far the order within one instant counts
FACTOR_SCALE = 10.0  # the length of a query's scores over all items, which keeps their weights near 1
FAINT = 1e-3  # scores shorter than this are noise, and are not scaled up in full

# An entry's weight by its age in the user's own events: for the latest few, the recent ones, and all.
_AGES = np.arange(MAX_HISTORY)[:, None]
_DECAYS = np.hstack([0.35 ** np.minimum(_AGES, 40), (1 + _AGES) ** -0.7, (1 + _AGES) ** -0.2])
_DECAY_SUMS = np.vstack([np.zeros(3), _DECAYS[::-1].cumsum(axis=0)])[::-1].copy()  # from each age on
LATEST_AND_RECENT, LATEST_AND_ALL, RECENT_AND_ALL = slice(0, 2), slice(0, 3, 2), slice(1, 3)


class Profile:
    """A user's latest entries, oldest first, and how much each speaks for related items."""

    def __init__(self, table: ItemTable, items: Numbers, values: Floats, times: NDArray[np.int64]) -> None:
        self.table, self.params = table, table.params
        items, values, times = items[-MAX_HISTORY:], values[-MAX_HISTORY:], times[-MAX_HISTORY:]
        self.seen = self.items = np.ascontiguousarray(items, np.int32)
        self.values, self.times = (
            np.ascontiguousarray(values, np.float32),
            np.ascontiguousarray(times, np.int64),
        )
        history = Rows(np.array([0, len(items)]), self.items, self.values, self.times)
        self.side = TrainingSide.of_users(self.params, history, table.counts)
        # Items that nobody else has, and that have no title or tags, must not push the rest into the past.
        self.places = _informative(self.items, table.counts, table.described)
        self.weights = self.side.ranking_weights
        if len(self.places) < len(items):
            self.items, self.values, self.times = (column[self.places] for column in history[1:])
            self.weights = self.weights[self.places]
        liked = vote_weights(self.params, self.values, self.times)
        self.decays = _decayed(self.times, self.params.timeline.fine, liked, _DECAY_SUMS)
        self.shortness = SHORT_HISTORY / (SHORT_HISTORY + len(self.items))
        self.evidence: dict[str, Evidence] = {}  # of the signals so far

    def first_of(self, reach: int) -> int:
        """Where the latest so many entries begin."""
        first = max(len(self.items) - reach, 0)
        if first and not self.params.timeline.fine:
            return max(int(self.times.searchsorted(self.times[first])), len(self.items) - TIED_REACH * reach)
        return first

    def linked(self, kind: str, reach: int, weights: Floats) -> Votes | None:
        """The latest entries' votes for the items on their lists of this kind."""
        lists, first = self.table.associations.links.get(kind), self.first_of(reach)
        if lists is None or not len(lists.items):
            return None
        return Votes(
            lists, np.arange(first, len(self.items)), self.items[first:], weights[first:], self.table.size
        )


def factors(user: Profile) -> Evidence:
    """The ranking head's fold-in, three times: leaning on the latest entries, the recent ones and all."""
    table, head = user.table, user.params.ranking_head
    solved = _fold_in(
        table.rows[:, user.params.ranking],
        user.items,
        user.values,
        user.weights * table.live[user.items],  # an item without ratings has a random row
        tuple(map(float, head.target)),
        user.decays,
        table.core.gram,
        head.unobserved,
        head.base_ridge(table.core.size) + head.ridge_per_entry * len(user.items),
    )
    return Queries(table, user.items, *solved)


def trend(user: Profile) -> Evidence:
    """Demand for each item at several speeds."""
    return ItemFeatures(user.table.trends.features, user.table.size)


def follows(user: Profile) -> Evidence | None:
    """What other users took just after, or just before, the user's latest items."""
    return user.linked("follows", SHORT_REACH, user.decays[:, LATEST_AND_RECENT])


def baskets(user: Profile) -> Evidence | None:
    """What other users took within an hour of the user's latest items."""
    return user.linked("baskets", SHORT_REACH, user.decays[:, LATEST_AND_RECENT])


def neighbours(user: Profile) -> Evidence | None:
    """What the same users have as the user's items."""
    return user.linked("neighbours", LONG_REACH, user.decays[:, RECENT_AND_ALL])


def content(user: Profile) -> Evidence | None:
    """The cosine of an item's tags and title words with those of the user's items."""
    index, first = user.table.content, user.first_of(LONG_REACH)
    if index is None:
        return None
    entries, terms, weights = index.profile(user.items[first:], user.decays[first:, LATEST_AND_ALL])
    return Votes(index.by_term, entries + first, terms, weights, user.table.size)


def new_items(user: Profile) -> Evidence | None:
    """Long-term factors and content again, for items without ratings: no links speak for those."""
    queries, votes, table = user.evidence.get("factors"), user.evidence.get("content"), user.table
    if table.live_count < table.size and isinstance(queries, Queries) and isinstance(votes, Votes):
        return Unrated(table.live, queries, 2, votes, 1)
    return None


def dislikes(user: Profile) -> Evidence | None:
    """The neighbours of what the user disliked. Without it, a disliked film's sequels come up as popular."""
    if not user.params.explicit:
        return None
    disliked = user.values <= user.params.disliked_value
    if not disliked[-SHORT_REACH:].any():
        return None
    weights = np.zeros((len(disliked), 2), np.float32)
    weights[:, 0] = disliked * user.shortness  # a fixed penalty must not outweigh a long history
    return user.linked("neighbours", SHORT_REACH, weights)


class Signal(NamedTuple):
    evidence: Callable[[Profile], Evidence | None]  # None where it has nothing to say
    start: tuple[float, ...]  # each feature's weight until a retrain has learned better
    away: tuple[float, ...] | None = None  # the same for a user long away, if it differs
    learned: bool = True


# The starting weights are rounded from one fit to films, shop clicks and orders together.
SIGNALS = {
    "factors": Signal(factors, (0, 0.5, 0.5), away=(0, 0, 4)),
    "trend": Signal(trend, (0.2, 0, 0.4, 0, 0.1), away=(0, 0, 0.1, 0, 0.1)),
    "follows": Signal(follows, (0,) * 8 + (1.5, 0, 2, 0, 0, 0, 1, 0), away=(0,) * 16),
    "baskets": Signal(baskets, (0.5, 0, 0.5, 0), away=(0, 0, 0, 0)),
    "neighbours": Signal(neighbours, (0, 0, 2.5, 0), away=(0, 0, 0, 1.5)),
    "content": Signal(content, (0.5, 0.5, 1, 1.5), away=(0, 4, 0, 0.5)),
    "new items": Signal(new_items, (8, 12, -6)),
    "dislikes": Signal(dislikes, (-4, 0, 0, 0), learned=False),
}

Weights = dict[str, Floats]  # of each signal, by feature and situation

# A feature's weight is a sum of six, each times how far the user is in that situation.
PRESENT, ACTIVE, SHORT, NICHE, AWAY, UNKNOWN = SITUATIONS = range(6)
_UNKNOWN_USER = np.eye(len(SITUATIONS), dtype=np.float32)[UNKNOWN]
MAINSTREAM = 1.5  # so that a user up to a third of the way to niche still counts as short in full
HOUR = 3_600e6
AWAY_HALF_LIFE = 60 * 24 * HOUR
USUAL_TRENDING_WEIGHT = 0.3  # the setting that gives the trend its starting weights


def situation(user: Profile, idle: float) -> Floats:
    """Of a known user whose last entry was so many microseconds ago."""
    present, trends, recent = 0.5 ** (idle / AWAY_HALF_LIFE), user.table.trends, user.decays[:, 1]
    # From 0 for a user of the most popular items to 1 for a user of items that nobody else has.
    most = trends.highest * float(recent.sum())
    niche = 1 - float(trends.features[-1][user.items] @ recent) / most if most else 0.0
    # The popular items that suit a new user suit only one who began with popular items.
    short = user.shortness * min(MAINSTREAM * (1 - niche), 1) ** 2
    return np.array([present, HOUR / (HOUR + idle), short, present * niche, 1 - present, 0], np.float32)


def weights_of(params: Params) -> Weights:
    """The learned weights of a generation, and the starting ones of any signal that it has not learned."""
    learned = params.learned_weights
    return learned if learned.keys() == SIGNALS.keys() else starting_weights(params) | learned


def weights_alone(params: Params, name: str) -> Weights:
    """For ranking by one signal, with its starting weights. A user it knows nothing of gets the trend."""
    weights = starting_weights(replace(params, trending_weight=None if name == "trend" else 0.0))
    return {"trend": weights["trend"], name: weights[name]}


def starting_weights(params: Params) -> Weights:
    weights = {
        name: np.zeros((len(signal.start), len(SITUATIONS)), np.float32) for name, signal in SIGNALS.items()
    }
    for name, signal in SIGNALS.items():
        weights[name][:, PRESENT], weights[name][:, AWAY] = signal.start, signal.away or signal.start
    weights["trend"][:, NICHE] = -weights["trend"][:, PRESENT]
    if params.trending_weight is not None:
        weights["trend"] *= params.trending_weight / USUAL_TRENDING_WEIGHT
    weights["trend"][0, UNKNOWN] = 1
    return weights


class Blend:
    """The signals' evidence about one user, and its weights in that user's situation."""

    def __init__(self, user: Profile, idle: int, weights: Weights) -> None:
        self._table = user.table
        self.evidence = user.evidence
        for name in weights:
            if evidence := SIGNALS[name].evidence(user):
                self.evidence[name] = evidence
        self.informed = any(evidence.is_personal(user.seen) for evidence in self.evidence.values())
        self.situation = situation(user, idle) if self.informed else _UNKNOWN_USER
        self.weights = {name: weights[name] @ self.situation for name in self.evidence}
        self._totals: tuple[Floats, Floats] | None = None

    def scores(self, rows: Numbers) -> Floats:
        parts = [self.weights[name] @ evidence.features(rows) for name, evidence in self.evidence.items()]
        return np.sum(parts, axis=0, dtype=np.float32)

    @property
    def totals(self) -> tuple[Floats, Floats]:
        """The query and the boost of each item."""
        if self._totals is None:
            query, boost = (
                np.zeros(self._table.params.factors, np.float32),
                np.zeros(self._table.size, np.float32),
            )
            for name, evidence in self.evidence.items():
                evidence.add_to(query, boost, self.weights[name])
            self._totals = query, boost
        return self._totals


@kernel((reads(int32), reads(float32), reads(boolean)))
def _informative(items: NDArray[np.int32], counts: Floats, described: Mask) -> NDArray[np.intp]:
    """The places of entries that may relate to other items. The last few may be a basket's, and stay."""
    places, size = np.empty(len(items), np.intp), 0
    for place, item in enumerate(items):
        places[size] = place
        size += counts[item] != 1 or described[item] or place >= len(items) - 3
    return places[:size]


@kernel((reads(int64), boolean, reads(float32), reads(float64, 2)), uses=(fold_in,))
def _decayed(times: NDArray[np.int64], in_order: bool, liked: Floats, sums: NDArray[np.float64]) -> Floats:
    """Entries of one instant, such as a basket's, share most of their weight equally; all, if unordered."""
    count = end = len(times)
    decays = np.empty((count, sums.shape[1]), np.float32)
    while end > 0:
        start = instant_start(times, 0, end)
        for column in range(sums.shape[1]):
            mean = (sums[count - end, column] - sums[count - start, column]) / (end - start)
            for entry in range(start, end):
                own = sums[count - 1 - entry, column] - sums[count - entry, column]
                decays[entry, column] = (mean + in_order * TIE_ORDER * (own - mean)) * liked[entry]
        end = start
    return decays


@kernel(
    (TABLE, *ENTRIES[1:], reads(float32, 2), reads(float64, 2), float64, float64),
    uses=(problem,),
)
def _fold_in(
    table: Floats,
    items: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    target: TargetMap,
    decays: Floats,
    gram: NDArray[np.float64],
    unobserved: float,
    ridge: float,
) -> tuple[Floats, Floats, Floats]:
    """The user's ranking solve with the targets times each column of `decays`; see `Queries`."""
    size, count = table.shape[1], decays.shape[1]
    y = np.empty((size, len(items)), np.float32)  # by factor, so that the sums over entries vectorise
    for entry, item in enumerate(items):
        root = np.sqrt(weights[entry])
        for i in range(size):
            y[i, entry] = root * table[item, i]
    lower = np.zeros((size, size), np.float32)
    for i in range(size):
        for j in range(i + 1):
            total = np.float32(unobserved * gram[i, j] + (ridge if i == j else 0))
            for entry in range(len(items)):
                total += y[i, entry] * y[j, entry]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(total) if i == j else total / lower[j, j]

    pulls, vectors = np.empty((len(items), count), np.float32), np.empty((count, size), np.float32)
    pull = np.empty(len(items), np.float32)
    for query in range(count):
        x, strongest = vectors[query], 1e-30
        for entry in range(len(items)):
            pull[entry] = (
                max(target_of(values[entry], target), 0) * decays[entry, query] * np.sqrt(weights[entry])
            )
            strongest = max(strongest, decays[entry, query])
        for i in range(size):
            total = np.float32(0)
            for entry in range(len(items)):
                total += y[i, entry] * pull[entry]
            for k in range(i):
                total -= lower[i, k] * x[k]
            x[i] = total / lower[i, i]
        for i in range(size - 1, -1, -1):
            x[i] /= lower[i, i]
            for k in range(i):
                x[k] -= lower[i, k] * x[i]
        squares = 0.0
        for i in range(size):
            for j in range(size):
                squares += x[i] * gram[i, j] * x[j]
        # Scores have one length, or less if the user liked nothing much.
        length = np.sqrt(max(squares, 0.0)) / strongest
        gain = (
            FACTOR_SCALE * min(2 * strongest, 1.0) / strongest / (length + FAINT)
            if length > FAINT**2
            else 0.0
        )
        x *= np.float32(gain)
        for entry in range(len(items)):
            pulls[entry, query] = gain * pull[entry] * np.sqrt(weights[entry])
    return pulls, lower, vectors
