"""The one path by which every list of items is filtered, boosted, diversified, pinned and paged."""

from difflib import get_close_matches
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from stream_lfm.errors import UsageError
from stream_lfm.events.values import shown
from stream_lfm.lookup.arguments import (
    MAX_LIST,
    MAX_N,
    MAX_OFFSET,
    MAX_PINS,
    Boosts,
    Ids,
    Order,
    Rule,
    Tags,
    id_keys,
    read_boosts,
    read_count,
    read_ids,
    read_number,
    read_rules,
    read_tags,
)
from stream_lfm.lookup.catalog import TAGS, Condition, Mask, Numbers
from stream_lfm.lookup.serving_model import ServingModel
from stream_lfm.maths.solve import Floats
from stream_lfm.maths.topk import top_n
from stream_lfm.model.scorer import Ranked, UserScorer
from stream_lfm.model.similarity import likeness
from stream_lfm.store.layout import Keys

NO_ROWS = np.empty(0, np.int64)
DIVERSITY_POOL = 100  # the best items, which `diversity` reorders
_MAX_LIFT = 40  # keeps a product of boosts within float32


class Ranking(Protocol):
    """An order of the items. Ties go to the lower key, so every process pages alike."""

    def top(self, n: int, allowed: Mask | None, exclude: Numbers, keys: Keys) -> Ranked: ...

    def scores(self, rows: Numbers) -> Floats: ...


class DenseRanking:
    """Ranks by a score for every row. Minus infinity leaves a row out."""

    def __init__(self, scores: Floats) -> None:
        self._scores = scores

    def top(self, n: int, allowed: Mask | None, exclude: Numbers, keys: Keys) -> Ranked:
        rows = top_n(self._scores, n, allowed, exclude=exclude, keys=keys)
        return rows, self._scores[rows]

    def scores(self, rows: Numbers) -> Floats:
        return self._scores[rows]

    def listed(self) -> Mask:
        return self._scores > -np.inf


class OwnBoosts(NamedTuple):
    """Boosts that hold for one user only."""

    rows: Numbers  # distinct
    lifts: Floats  # the logarithm of each one's factor
    only: bool = False  # no other item is listed, unless it is pinned


class ListRules:
    """A list's options, checked."""

    def __init__(
        self,
        n: int,
        *,
        offset: int = 0,
        allow: Ids | None = None,
        deny: Ids | None = None,
        tags: Tags | None = None,
        all_tags: Tags | None = None,
        exclude_tags: Tags | None = None,
        where: Tags | None = None,
        include_seen: bool = False,
        seen_types: Tags | None = None,
        order: Order = "score",
        boost: Boosts | None = None,
        pin: Ids | None = None,
        diversity: float = 0.0,
    ) -> None:
        if order not in ("score", "predicted_rating"):
            raise UsageError(f"order must be 'score' or 'predicted_rating', not {shown(order)}")
        self.n = read_count(n, "n", 1, MAX_N)
        self.offset = read_count(offset, "offset", 0, MAX_OFFSET)
        self.allow = None if allow is None else id_keys(read_ids(allow, "allow", MAX_LIST))
        self.deny = None if deny is None else id_keys(read_ids(deny, "deny", MAX_LIST))
        self.any_tags = _tag_rules(tags, "tags")
        self.where = [
            *_tag_rules(all_tags, "all_tags"),
            *_tag_rules(exclude_tags, "exclude_tags", negated=True),
            *(() if where is None else read_rules(where, "where")),
        ]
        self.include_seen = include_seen
        self.seen_types = None if seen_types is None else read_tags(seen_types, "seen_types")
        self.order = order
        self.boosts = [] if boost is None else read_boosts(boost)
        self.pins = [] if pin is None else list(dict.fromkeys(read_ids(pin, "pin", MAX_PINS)))
        self.diversity = read_number(diversity, "diversity", 0, 1) if diversity else 0.0


class ItemSelector:
    """A list's options applied to a serving model. One can serve many users."""

    def __init__(self, model: ServingModel, rules: ListRules) -> None:
        self.model = model
        self.rules = rules
        self._notes: list[str] = []
        self.seen_mask = self._seen_mask()  # of event types; None is all
        self._size = len(model.keys)
        self._matching = self._matching_all()
        self.allowed = self._allowed()  # None is all
        self._lifts = self._boost_lifts()
        self._pins = self._pinned_rows()

    def note(self, first: str | None = None) -> str | None:
        """A page's note, followed by the options that match nothing."""
        return "; ".join(filter(None, [first, *self._notes])) or None

    def passes(self, keys: Keys) -> Mask:
        """Which of these items pass the filters, whether or not they are available."""
        passing = np.ones(len(keys), np.bool_)
        if self._matching is not None:
            passing &= self._matching[self.model.rows(keys)]
        if self.rules.allow is not None:
            passing &= np.isin(keys, self.rules.allow)
        if self.rules.deny is not None:
            passing &= ~np.isin(keys, self.rules.deny)
        return passing

    def page(self, ranking: Ranking, exclude: Numbers = NO_ROWS, own: OwnBoosts | None = None) -> Ranked:
        """The rows and scores of the page. Every page is cut from one order, so pages are disjoint."""
        start = self.rules.offset
        while True:
            rows, scores = self._first(start + self.rules.n, ranking, exclude, own)
            if not self.model.lost_feed or not len(withdrawn := self.model.withdrawn_since(rows[start:])):
                return rows[start:], scores[start:]
            exclude = np.append(exclude, withdrawn)

    def _first(self, n: int, ranking: Ranking, exclude: Numbers, own: OwnBoosts | None) -> Ranked:
        pins, diversity = self._pins, self.rules.diversity
        if len(pins):
            pins = pins[self._outside(exclude, pins)]
            exclude = np.append(exclude, pins)
        depth = max(n, DIVERSITY_POOL) if diversity else n
        if own is None:
            rows, scores = self._boosted_top(ranking, depth, exclude)
        else:
            others = [] if own.only else [self._boosted_top(ranking, depth, np.append(exclude, own.rows))]
            rows, scores = self._best([self._own(ranking, exclude, own), *others], depth)
        if len(pins):
            pinned = ranking.scores(pins)
            rows, scores = np.append(pins, rows), np.append(np.where(np.isfinite(pinned), pinned, 0), scores)
        if diversity:
            pool = slice(len(pins) + DIVERSITY_POOL)
            order = _diversified(
                likeness(self.model.table, rows[pool]), scores[pool], len(pins), diversity, n
            )
            rows[: len(order)], scores[: len(order)] = rows[order], scores[order]
        return rows[:n], scores[:n]

    def _own(self, ranking: Ranking, exclude: Numbers, own: OwnBoosts) -> Ranked:
        kept = self._outside(exclude, own.rows)
        if self.allowed is not None:
            kept &= self.allowed[own.rows]
        rows, lifts = own.rows[kept].astype(np.int64), own.lifts[kept]
        if self._lifts is not None:
            lifts = lifts + self._lifts[rows]
        scores = _boosted(ranking, ranking.scores(rows), lifts)
        return rows[scores > -np.inf], scores[scores > -np.inf]

    def _boosted_top(self, ranking: Ranking, n: int, exclude: Numbers) -> Ranked:
        """Exact: each further search is among the items whose boost could still lift them into the best n."""
        keys, lifts, allowed = self.model.keys, self._lifts, self.allowed
        if lifts is None:
            return ranking.top(n, allowed, exclude, keys)
        best: Ranked = NO_ROWS, lifts[:0]
        while allowed is None or allowed.any():
            rows, scores = ranking.top(n, allowed, exclude, keys)
            best = self._best([best, (rows, _boosted(ranking, scores, lifts[rows]))], n)
            if len(rows) < n:
                break
            hopeful = (lifts > lifts[rows].min()) & (_boosted(ranking, scores[-1], lifts) >= best[1][-1])
            allowed, exclude = hopeful if allowed is None else allowed & hopeful, np.append(exclude, rows)
        return best

    def _outside(self, exclude: Numbers, rows: Numbers) -> Mask:
        """Ten times as quick as `np.isin`."""
        excluded = np.zeros(self._size, np.bool_)
        excluded[exclude] = True
        return ~excluded[rows]

    def _best(self, found: list[Ranked], n: int) -> Ranked:
        rows, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((self.model.keys[rows], -scores))[:n]
        return rows[order], scores[order]

    def _seen_mask(self) -> int | None:
        store, given = self.model.store, self.rules.seen_types
        names = (store.settings.seen_types or None) if given is None else given
        if names is None:
            return None
        masks = {name: store.type_mask([name]) for name in names}
        self._notes += [f"no event has the type {shown(name)}" for name, mask in masks.items() if not mask]
        return sum(set(masks.values()))

    def _matching_all(self) -> Mask | None:
        """By row, with a last value for an item that has no row."""
        masks = [self._matches(rule, required=True) for rule in self.rules.where]
        if self.rules.any_tags:
            masks.append(reduce(np.logical_or, map(self._matches, self.rules.any_tags)))
        return _all_of(masks)

    def _allowed(self) -> Mask | None:
        masks = [] if self._matching is None else [self._matching[:-1]]
        if (withdrawn := self.model.catalog.withdrawn()).any:
            masks.append(~withdrawn.mask[: self._size])
        for keys, wanted in (self.rules.allow, True), (self.rules.deny, False):
            if keys is not None:
                mask = np.full(self._size + 1, not wanted)
                mask[self.model.rows(keys)] = wanted
                masks.append(mask[:-1])
        return _all_of(masks)

    def _boost_lifts(self) -> Floats | None:
        """The logarithm of each row's factor."""
        if not self.rules.boosts:
            return None
        lifts = np.zeros(self._size, np.float32)
        for rule, factor in self.rules.boosts:
            lifts += self._matches(rule)[:-1] * np.float32(np.log(factor))
        return lifts

    def _pinned_rows(self) -> Numbers:
        if not self.rules.pins:
            return NO_ROWS
        rows = self.model.rows(id_keys(self.rules.pins))
        known = self.model.in_store(rows)
        self._notes += [
            f"the pinned item {shown(item)} is unknown"
            for item, found in zip(self.rules.pins, known.tolist(), strict=True)
            if not found
        ]
        return rows[known] if self.allowed is None else rows[known][self.allowed[rows[known]]]

    def _matches(self, rule: Rule, required: bool = False) -> Mask:
        """A mistyped attribute in a filter is an error; any other rule that matches nothing gets a note."""
        matches, (name, comparison, text, _) = self.model.catalog.matching(rule.condition), rule.condition
        if not matches.any and name == TAGS and comparison == "=":
            self._notes.append(f"no item has the tag {shown(text)}")
        elif not matches.any:
            attributes = self.model.catalog.attributes()
            if name not in attributes:
                close = "".join(
                    f"; did you mean {shown(one)}?" for one in get_close_matches(name, attributes, 1)
                )
                if required:
                    raise UsageError(f"where: no item has the attribute {shown(name)}{close}")
                self._notes.append(f"no item has the attribute {shown(name)}")
            elif comparison != "=" and not attributes[name]:
                self._notes.append(f"the attribute {shown(name)} holds no numbers")
            else:
                self._notes.append(f"no item has {shown(name)} {comparison} {shown(text)}")
        mask = matches.mask[: self._size + 1]
        return ~mask if rule.negated else mask


def _tag_rules(tags: Tags | None, name: str, negated: bool = False) -> list[Rule]:
    listed = [] if tags is None else read_tags(tags, name)
    return [Rule(Condition(TAGS, "=", tag.casefold()), negated) for tag in listed]


def _all_of(masks: list[Mask]) -> Mask | None:
    return reduce(np.logical_and, masks) if masks else None


def _boosted(ranking: Ranking, scores: Floats, lifts: Floats) -> Floats:
    """A user's scores are logarithms already. Any other is multiplied, or divided if it is negative."""
    if isinstance(ranking, UserScorer):
        return scores + lifts
    return scores * np.exp(np.sign(scores) * lifts.clip(-_MAX_LIFT, _MAX_LIFT))


def _diversified(alike: Floats, scores: Floats, pinned: int, diversity: float, n: int) -> list[int]:
    """The first n places by maximal marginal relevance (Carbonell and Goldstein), after the pinned ones."""
    order, free = list(range(pinned)), scores[pinned:]
    if not len(free):
        return order
    merit = (1 - diversity) * (scores - free[-1]) / (free[0] - free[-1] or 1)
    merit[:pinned] = -np.inf
    penalties = diversity * alike
    penalty = penalties[:pinned].max(axis=0, initial=0)
    while len(order) < min(n, len(scores)):
        order.append(best := int(np.argmax(merit - penalty)))
        merit[best] = -np.inf
        np.maximum(penalty, penalties[best], out=penalty)
    return order
