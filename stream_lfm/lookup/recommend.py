"""Lists, predictions and explanations for one user or basket."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.lookup.arguments import id_keys
from stream_lfm.lookup.catalog import Mask, Numbers
from stream_lfm.lookup.filters import NO_ROWS, DenseRanking, ItemSelector, OwnBoosts, Ranking
from stream_lfm.lookup.results import Explanation, Page, Reason, ScoredItem, Source
from stream_lfm.lookup.serving_model import ServingModel
from stream_lfm.maths.solve import Floats
from stream_lfm.model import signals
from stream_lfm.model.params import POPULARITY
from stream_lfm.model.scorer import Ranked, UserScorer
from stream_lfm.model.similarity import SimilarItems, liking
from stream_lfm.store.impressions import sinking
from stream_lfm.store.layout import Keys
from stream_lfm.store.merge import Entries, SingleEvents

UNTRAINED = "no model has been trained yet"

_POPULARITY_TIEBREAK = 1e-6  # orders the items that nobody liked lately
_EVERY_TYPE = -1  # of an item in a basket, which is seen whatever `seen_types` is
_TIE_RUN = 200  # items in the order of their unclipped predictions, among which ties go by score
_DAY = 86_400_000_000  # microseconds
_REPEAT_FADE = 0.35  # a day on which the user had an item counts (1 + their active days since) ** -this
_REPEAT_WEIGHT = 3.0  # of the logarithm of that count, beside the model's score
_REPEAT_BONUS = 2.0  # for having had an item once, among items that the user has not had


class UserHistory(NamedTuple):
    """What is stored about one user: an entry for each item, oldest first."""

    keys: Keys
    values: NDArray[np.float64]
    times: NDArray[np.int64]
    types: NDArray[np.int64]  # a bit for each type of event
    events: SingleEvents | None = None  # where they were read
    impressions: Any = ()  # the reply that `sinking` takes

    @classmethod
    def of(
        cls, entries: Entries, row: int, events: SingleEvents | None, impressions: Any = ()
    ) -> "UserHistory":
        part = slice(entries.indptr[row], entries.indptr[row + 1])
        if events is not None:
            start, end = events.indptr[row : row + 2]
            events = SingleEvents._make([np.array([0, end - start]), *(one[start:end] for one in events[1:])])
        columns = entries.other[part], entries.value[part], entries.time[part], entries.types[part]
        return cls(*columns, events, impressions)

    def take(self, chosen: Mask | Numbers) -> "UserHistory":
        return UserHistory._make([*(column[chosen] for column in self[:4]), *self[4:]])


NO_HISTORY = UserHistory(NO_ROWS, np.empty(0), NO_ROWS, NO_ROWS)


class UserContext:
    """Whom a list is for: a user's stored history, a basket, or both."""

    def __init__(
        self, model: ServingModel, history: UserHistory, basket: dict[str, float | None] | None = None
    ) -> None:
        self.model = model
        if basket:
            history = _with_basket(model, history, basket)
        rows = model.scored_rows(history.keys)
        if rows.min(initial=0) < 0:
            history, rows = history.take(rows >= 0), rows[rows >= 0]
        self.history = history
        self.rows = rows
        if len(rows):
            self.scorer = UserScorer(model.table, rows, history.values.astype(np.float32), history.times)
        else:
            self.scorer = model.fallback_scorer

    @property
    def informed(self) -> bool:
        return self.scorer.informed

    @property
    def source(self) -> Source:
        return "personal" if self.informed else "fallback"

    def lack(self, consequence: str) -> str | None:
        """Why the answer is not personal, if it is not."""
        if self.informed:
            return None
        if len(self.rows) and not self.model.table.params.explicit and self.history.values.max() <= 0:
            return f"the user's events cancel out, so {consequence}"
        if len(self.rows):
            return f"the model knows nothing yet of the user's items, so {consequence}"
        return f"no {feedback_word(self.model)} are known, so {consequence}"

    def seen(self, selector: ItemSelector) -> Numbers:
        """The rows that a list leaves out."""
        if selector.rules.include_seen:
            return NO_ROWS
        mask = selector.seen_mask
        return self.rows if mask is None else self.rows[_has_type(self.history.types, mask)]

    def own_boosts(self, selector: ItemSelector) -> OwnBoosts | None:
        """Ignored impressions sink, and where seen items are listed, those had often rise."""
        parts: list[tuple[Numbers, NDArray[Any]]] = []
        keys, factors = sinking(self.history.impressions, self.history.keys, self.history.times)
        if len(keys):
            rows = self.model.scored_rows(keys)
            parts.append((rows[rows >= 0], np.log(factors[rows >= 0])))
        if selector.rules.include_seen and self.history.events is not None:
            had, often = self.repeats(selector)
            parts.append((had, np.maximum(often + _REPEAT_BONUS, 0)))
        if not parts:
            return None
        rows, places = np.unique(np.concatenate([rows for rows, _ in parts]), return_inverse=True)
        lifts = np.bincount(places, np.concatenate([lifts for _, lifts in parts]))
        return OwnBoosts(rows, lifts.astype(np.float32))

    def repeats(self, selector: ItemSelector) -> tuple[Numbers, Floats]:
        """The rows that the user has had and not returned, with a lift for how often and how lately."""
        events, mask = self.history.events, selector.seen_mask
        if events is None:  # a rating is given once
            rows = self.rows if mask is None else NO_ROWS
            return rows, np.zeros(len(rows), np.float32)
        rows = self.model.rows(events.other)
        counted = (events.weight > 0) & np.isin(rows, self.rows[self.history.values > 0])
        if mask is not None:
            counted &= _has_type(1 << events.type, mask)
        days, day = np.unique(events.time[counted] // _DAY, return_inverse=True)
        rows, item = np.unique(rows[counted], return_inverse=True)
        occasions, counts = np.unique(item * len(days) + day, return_counts=True)
        item, day = np.divmod(occasions, max(len(days), 1))
        faded = np.bincount(item, np.sqrt(counts) * (len(days) - day) ** -_REPEAT_FADE)
        return rows, (_REPEAT_WEIGHT * np.log(faded)).astype(np.float32)


class PredictedRanking:
    """The items of another ranking, by the user's predicted rating."""

    def __init__(self, scorer: UserScorer, by_score: Ranking) -> None:
        self._scorer = scorer
        self._by_score = by_score

    def top(self, n: int, allowed: Mask | None, exclude: Numbers, keys: Keys) -> Ranked:
        if isinstance(self._by_score, DenseRanking):
            allowed = self._by_score.listed() if allowed is None else self._by_score.listed() & allowed
        rows = self._scorer.top_predicted(n + -n % _TIE_RUN, allowed, exclude, keys)[0]
        values = self.scores(rows)
        best = np.lexsort((keys[rows], -values, np.arange(len(rows)) // _TIE_RUN))[:n]
        return rows[best], values[best]

    def scores(self, rows: Numbers) -> Floats:
        """Predictions are clipped to the rating scale, and the many that tie at its top go by score."""
        predicted, scores = self._scorer.predict(rows), self._by_score.scores(rows)
        high = self._scorer.table.params.high
        tied = (predicted >= high) & (scores > -np.inf)
        predicted[tied] += max(abs(high), 1) * (1 + scores[tied] / (1 + np.abs(scores[tied])))
        return np.where(scores > -np.inf, predicted, -np.inf)


def select(
    user: UserContext,
    selector: ItemSelector,
    ranking: Ranking,
    exclude: Numbers,
    own: OwnBoosts | None = None,
) -> Ranked:
    """A page of a ranking's rows and their scores, in the order that the options ask for."""
    if not user.model.generation:
        return NO_ROWS, np.empty(0, np.float32)
    if selector.rules.order == "score":
        return selector.page(ranking, exclude, own)
    own = own._replace(lifts=own.lifts * 0) if own and own.only else None
    rows, _ = selector.page(PredictedRanking(user.scorer, ranking), exclude, own)
    return rows, np.nan_to_num(ranking.scores(rows), neginf=0)


def page_of(
    user: UserContext,
    selector: ItemSelector,
    ranked: Ranked,
    source: Source,
    note: str | None = None,
    **extras: list[Any],
) -> Page[ScoredItem]:
    """`extras` are further fields of ScoredItem, with a value for each row."""
    model, (rows, scores) = user.model, ranked
    listings = model.listings(model.keys[rows], rows)
    items = [
        one
        and ScoredItem(
            one.item, score, predicted, one.title, one.tags, None, None, one.attributes.copy() or None
        )
        for one, score, predicted in zip(
            listings, scores.tolist(), user.scorer.predict(rows).tolist(), strict=True
        )
    ]
    for name, values in extras.items():
        for item, value in zip(items, values, strict=True):
            if item:
                setattr(item, name, value)
    note = selector.note(note) if model.generation else UNTRAINED
    return Page([item for item in items if item], source, model.generation, note)


def recommend(user: UserContext, selector: ItemSelector, reasons: int = 0) -> Page[ScoredItem]:
    """With `reasons`, each item names up to that many liked items that raised it most."""
    ranked = select(user, selector, user.scorer, user.seen(selector), user.own_boosts(selector))
    extras = {}
    if reasons:
        liked = liking(user.model.table.params, user.history.values.astype(np.float32)) > 0
        parts = (user.scorer.explain(row).contributions for row in ranked[0].tolist())
        extras["reasons"] = [_reasons(user, part, np.maximum(part, 0) * liked, reasons) for part in parts]
    return page_of(user, selector, ranked, user.source, user.lack("these are the popular items"), **extras)


def again(user: UserContext, selector: ItemSelector) -> Page[ScoredItem]:
    own = OwnBoosts(*user.repeats(selector), only=True)
    ranked = select(user, selector, user.scorer, NO_ROWS, own)
    if len(own.rows):
        return page_of(user, selector, ranked, "personal")
    return page_of(user, selector, ranked, "fallback", "the user has nothing to have again")


def similar(user: UserContext, selector: ItemSelector, items: list[str]) -> Page[ScoredItem]:
    model = user.model
    rows = model.scored_rows(np.unique(id_keys(items)))
    rows = rows[rows >= 0]
    exclude = np.append(user.seen(selector), rows)
    if len(rows) and (ranking := SimilarItems(model.table, rows)).informed:
        return page_of(user, selector, select(user, selector, ranking, exclude), "personal")
    ranked = select(user, selector, model.fallback_scorer, exclude)
    note = "too little is known about that, so these are the popular items"
    return page_of(user, selector, ranked, "fallback", note)


def trending(user: UserContext, selector: ItemSelector, all_time: bool) -> Page[ScoredItem]:
    table = user.model.table
    scores = table.rows[:, POPULARITY] if all_time else table.trend + _POPULARITY_TIEBREAK * table.prior
    ranking = DenseRanking(np.where(table.live, scores, -np.inf))
    ranked, note = select(user, selector, ranking, user.seen(selector)), None
    if len(ranked[0]) < selector.rules.n and (table.listable_among(selector.allowed) & ~table.live).any():
        note = f"items with no {feedback_word(user.model)} are not trending; `recommend` lists those too"
    return page_of(user, selector, ranked, "fallback", note)


def predictions(user: UserContext, items: list[str]) -> Page[ScoredItem]:
    """These items in their order, unfiltered. An unknown one has score 0 and the user's bias alone."""
    model, keys = user.model, id_keys(items)
    rows = model.scored_rows(keys)
    predicted, scores = user.scorer.predict(rows), np.zeros(len(rows))
    scores[rows >= 0] = user.scorer.scores(rows[rows >= 0])
    columns = items, scores.tolist(), predicted.tolist(), model.catalog.listings(model.rows(keys))
    scored = [
        ScoredItem(item, score, rating, listing.title if listing else None, listing.tags if listing else ())
        for item, score, rating, listing in zip(*columns, strict=True)
    ]
    note = user.lack("only the item's bias counts")
    if not note and (unknown := np.count_nonzero(rows < 0)):
        which = "the item" if len(items) == 1 else f"{unknown:,} of the items"
        verb = "rated" if model.table.params.explicit else "had"
        note = f"nobody has {verb} {which}, so only the user's bias counts"
    return Page(scored, user.source, model.generation, note if model.generation else UNTRAINED)


def explain(user: UserContext, item: str, n: int) -> Explanation:
    model, keys = user.model, id_keys([item])
    rows, note = model.scored_rows(keys), user.lack("only popularity counts")
    if rows[0] < 0:
        contributions, score = np.zeros(len(user.rows)), 0.0
        note = f"this item has no {feedback_word(model)}, title or tags yet, so it is in no list"
    else:
        contributions, score = (
            user.scorer.explain(int(rows[0])).contributions,
            float(user.scorer.scores(rows)[0]),
        )
    sizes = np.abs(contributions)
    if sizes.any():  # the entries that count for nothing come last
        sizes[-signals.MAX_HISTORY :] += np.finfo(float).tiny
    reasons = _reasons(user, contributions, sizes, n)
    personal, [listing] = float(contributions.sum()), model.catalog.listings(model.rows(keys))
    return Explanation(
        item=item,
        title=listing.title if listing else None,
        score=score,
        predicted_rating=float(user.scorer.predict(rows)[0]),
        reasons=reasons,
        other_ratings=personal - sum(reason.contribution for reason in reasons),
        trending=score - personal,
        source=user.source,
        generation=model.generation,
        note=note if model.generation else UNTRAINED,
    )


def feedback_word(model: ServingModel) -> str:
    return "events" if model.store.feedback == "implicit" else "ratings"


def _reasons(
    user: UserContext, contributions: NDArray[np.float64], sizes: NDArray[np.float64], n: int
) -> list[Reason]:
    """The entries of the history with the n largest sizes above 0."""
    places = np.flatnonzero(sizes)
    places = places[np.argsort(-sizes[places], kind="stable")[:n]]
    listings = user.model.listings(user.history.keys[places], user.rows[places])
    columns = listings, user.history.values[places].tolist(), contributions[places].tolist()
    return [
        Reason(listing.item, listing.title, rating, contribution)
        for listing, rating, contribution in zip(*columns, strict=True)
        if listing
    ]


def _has_type(types: NDArray[np.int64], mask: int) -> Mask:
    return (types & mask != 0) | (types == _EVERY_TYPE)


def _with_basket(model: ServingModel, history: UserHistory, basket: dict[str, float | None]) -> UserHistory:
    """The history as if the basket had just been rated."""
    params, keys = model.table.params, id_keys(basket)
    values = np.array([params.liked_value if value is None else value for value in basket.values()])
    repeated = np.isin(history.keys, keys)
    if not params.explicit:
        totals = dict(zip(history.keys[repeated].tolist(), history.values[repeated].tolist(), strict=True))
        values += [max(totals.get(key, 0.0), 0.0) for key in keys.tolist()]
    now = max(model.table.clock, int(history.times.max(initial=0))) + 1
    added = keys, values, np.full(len(keys), now), np.full(len(keys), _EVERY_TYPE)
    return UserHistory._make([*map(np.append, history.take(~repeated)[:4], added), *history[4:]])
