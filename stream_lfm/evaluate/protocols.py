"""How events are split into training and test, and how a system is scored on them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.evaluate.dataset import Dataset, LiveRows, Log, by_user, merged
from stream_lfm.evaluate.figures import Answers, Figures, Lead, leads
from stream_lfm.evaluate.system import Baseline, System, Training
from stream_lfm.model.metrics import TOP, ndcg, relevant_from
from stream_lfm.model.rows import history_of, offsets

STREAM_TRAINING = 0.9
STREAM_EVENTS = 6_000
RANDOM_TRAINING = 0.8
MOST_USERS = 25_000  # scored on a held-out set
_MINUTE = 60_000_000

Split = Literal["stream", "last", "random", "given"]
Progress = Callable[[float], object]  # told each further share of the work that is done


@dataclass
class Cases:
    """How many events there were of each kind. A case is cold when its user or item had no event before."""

    trained: int
    tested: int = 0
    ranked: int = 0  # relevant, and of an item that a list could hold
    repeats: int = 0  # of an item the user already had
    new_users: int = 0
    new_items: int = 0


@dataclass(frozen=True)
class Evaluation:
    protocol: Split
    dataset: Dataset
    relevant_from: float
    with_repeats: bool
    cases: Cases
    answers: list[Answers]

    @cached_property
    def figures(self) -> dict[str, Figures]:
        return {system.name: system.figures(len(self.dataset.item_ids)) for system in self.answers}

    @cached_property
    def leads(self) -> dict[str, Lead]:
        """Of the first system, by measure."""
        return leads(self.answers[0], self.answers[1:])


def stream_protocol(
    dataset: Dataset,
    log: Log,
    systems: Sequence[System],
    *,
    events: int = STREAM_EVENTS,
    batch: int = 1,
    seed: int = 0,
    repeats: bool = False,
    progress: Progress = lambda share: None,
) -> Evaluation:
    """Train on the first 90%, then score each following batch before learning it. nDCG is per event."""
    if log.timed:
        log = _with_ties_shuffled(log, seed)
    cut = int(len(log.time) * STREAM_TRAINING)
    test = log.take(slice(cut, cut + events))
    scoring = _Scoring("stream", dataset, log.take(slice(cut)), test, log.value, systems, repeats, progress)
    for start in range(0, len(test.time), batch):
        step = test.take(slice(start, start + batch))
        for user in dict.fromkeys(step.user.tolist()):
            own = step.user == user
            scoring.score(user, step.item[own], step.value[own], each_alone=True)
        scoring.learn(step)
        progress(len(step.time) / len(test.time) / 2)
    return scoring.evaluation


def last_split(log: Log) -> tuple[Log, Log]:
    """Each user's last event to test, unless it is their only one, and the rest to train on.

    Without timestamps, each user's events are put a minute apart, ending at the same moment.
    """
    counts, later = np.bincount(log.user), np.empty(len(log.user), np.int64)
    order = np.argsort(log.user, kind="stable")
    later[order] = offsets(counts)[1:][log.user[order]] - 1 - np.arange(len(order))
    tested = (later == 0) & (counts[log.user] > 1)
    if not log.timed:
        order = np.argsort(-later, kind="stable")
        log, tested = log._replace(time=log.time - later * _MINUTE).take(order), tested[order]
    return log.take(~tested), log.take(tested)


def random_split(dataset: Dataset, log: Log, seed: int = 0) -> tuple[Log, Log]:
    """Four fifths of the pairs to train on, and the rest to test."""
    pairs = merged(log, dataset)
    count = len(pairs.time)
    kept = np.random.default_rng(seed).permutation(count) < int(count * RANDOM_TRAINING)
    return pairs.take(kept), pairs.take(~kept)


def held_out_protocol(
    protocol: Split,
    dataset: Dataset,
    training: Log,
    test: Log,
    systems: Sequence[System],
    *,
    users: int = MOST_USERS,
    repeats: bool = False,
    progress: Progress = lambda share: None,
) -> Evaluation:
    """Train on one log and score the other without learning it. nDCG is per user."""
    test = merged(test, dataset)
    values = np.append(training.value, test.value)
    scoring = _Scoring(protocol, dataset, training, test, values, systems, repeats, progress)
    rows = by_user(test, len(dataset.user_ids))
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(rows.indptr)))[:users]
    for user in chosen.tolist():
        scoring.score(user, *history_of(rows, user)[:2], each_alone=False)
        progress(1 / len(chosen) / 2)
    return scoring.evaluation


def last_protocol(dataset: Dataset, log: Log, systems: Sequence[System], **options: Any) -> Evaluation:
    return held_out_protocol("last", dataset, *last_split(log), systems, **options)


def random_protocol(
    dataset: Dataset, log: Log, systems: Sequence[System], *, seed: int = 0, **options: Any
) -> Evaluation:
    """A random split mixes past and future, so timestamps are dropped."""
    timeless = log._replace(time=np.zeros_like(log.time))
    return held_out_protocol("random", dataset, *random_split(dataset, timeless, seed), systems, **options)


def given_protocol(
    dataset: Dataset, training: Log, test: Log, systems: Sequence[System], **options: Any
) -> Evaluation:
    return held_out_protocol("given", dataset, training, test, systems, **options)


def _with_ties_shuffled(log: Log, seed: int) -> Log:
    """Many files list the events of one moment by item id, an order that a model would learn."""
    return log.take(np.lexsort((np.random.default_rng(seed).random(len(log.time)), log.time)))


class _Scoring:
    """Fits the systems, then puts the same questions to each."""

    def __init__(
        self,
        protocol: Split,
        dataset: Dataset,
        training: Log,
        test: Log,
        all_values: NDArray[np.float32],
        systems: Sequence[System],
        repeats: bool,
        progress: Progress,
    ) -> None:
        if not len(training.time) or not len(test.time):
            counts = f"{len(training.time)} to train on and {len(test.time)} to test"
            raise InputError(f"too few ratings to evaluate: there are {counts}")
        lowest = relevant_from(all_values, dataset.feedback)
        self.evaluation = Evaluation(protocol, dataset, lowest, repeats, Cases(len(training.time)), [])
        self._systems = systems
        rows = by_user(merged(training, dataset), len(dataset.user_ids))
        self._histories = LiveRows(rows, dataset)
        self._known_items = np.zeros(len(dataset.item_ids), np.bool_)
        self._known_items[training.item] = True
        for system in systems:
            began = time.perf_counter()
            system.fit(Training(dataset, training, rows))
            seconds = time.perf_counter() - began
            self.evaluation.answers.append(Answers(system.name, isinstance(system, Baseline), seconds))
            progress(1 / len(systems) / 2)

    def learn(self, events: Log) -> None:
        self._histories.add(events.user, events.item, events)
        self._known_items[events.item] = True
        for system in self._systems:
            system.learn(events)

    def score(
        self, user: int, items: NDArray[np.int32], values: NDArray[np.float32], each_alone: bool
    ) -> None:
        """Score one user's test events, ranking for `each_alone` or for all together."""
        evaluation, history = self.evaluation, self._histories[user]
        explicit, cases = evaluation.dataset.explicit, evaluation.cases
        new_user, new_items = not len(history.items), ~self._known_items[items]
        repeats = np.isin(items, history.items)
        relevant = (values >= evaluation.relevant_from) & (evaluation.with_repeats | ~repeats)
        cases.tested += len(items)
        cases.ranked += int(relevant.sum())
        cases.repeats += int(repeats.sum())
        cases.new_users += new_user * len(items)
        cases.new_items += int(new_items.sum())

        cold = new_items | new_user
        wanted = [(items[relevant], bool(cold[relevant].all()))] if relevant.any() else []
        if each_alone:
            wanted = list(zip(items[relevant, None], cold[relevant].tolist(), strict=True))
        exclude = history.items[:0] if evaluation.with_repeats else history.items
        for system, answers in zip(self._systems, evaluation.answers, strict=True):
            if explicit and (predicted := system.predict(user, history, items)) is not None:
                errors = zip((predicted - values).tolist(), cold.tolist(), strict=True)
                answers.errors += [(error, user, is_cold) for error, is_cold in errors]
            if wanted and (listed := system.recommend(user, history, TOP, exclude)) is not None:
                answers.gains += [(ndcg(listed, good), user, is_cold) for good, is_cold in wanted]
                answers.listed.update(listed.tolist())
