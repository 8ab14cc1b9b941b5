"""How events are split into training and test, and how a system is scored on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stream_lfm.errors import InputError
from stream_lfm.evaluate.dataset import Dataset, Log
from stream_lfm.evaluate.histories import Histories, by_user, folded
from stream_lfm.evaluate.system import System, Training
from stream_lfm.evaluate.tally import Figures, Tally
from stream_lfm.model.metrics import TOP, ndcg
from stream_lfm.model.rows import history_of

STREAM_TRAINING = 0.9
STREAM_EVENTS = 10_000
STREAM_BATCH = 20
RANDOM_TRAINING = 0.8
MOST_USERS = 10_000  # scored on a held-out set

Progress = Callable[[float], object]  # told each further share of the work that is done


@dataclass
class Cases:
    """How many events there were of each kind. A case is cold when its user or item had no event before."""

    trained: int
    tested: int = 0
    ranked: int = 0  # relevant, and of an item that a list could hold
    repeats: int = 0  # of an item the user already had, which no list holds
    new_users: int = 0
    new_items: int = 0


@dataclass(frozen=True)
class Outcome:
    protocol: Literal["stream", "random", "given"]
    dataset: Dataset
    relevant_from: float | None  # the median rating; None for implicit feedback
    cases: Cases
    tallies: list[Tally]

    @property
    def figures(self) -> dict[str, Figures]:
        return {tally.name: tally.figures(len(self.dataset.item_ids)) for tally in self.tallies}


def stream_protocol(
    dataset: Dataset,
    log: Log,
    systems: Sequence[System],
    *,
    events: int = STREAM_EVENTS,
    batch: int = STREAM_BATCH,
    progress: Progress = lambda share: None,
) -> Outcome:
    """Train on the first 90%, then score each following batch before learning it. nDCG is per event."""
    cut = int(len(log.time) * STREAM_TRAINING)
    test = log.take(slice(cut, cut + events))
    scorer = _Scorer(dataset, log.take(slice(cut)), test, log.value, systems, progress)
    for start in range(0, len(test.time), batch):
        step = test.take(slice(start, start + batch))
        for user in dict.fromkeys(step.user.tolist()):
            own = step.user == user
            scorer.score(user, step.item[own], step.value[own], each_alone=True)
        scorer.learn(step)
        progress(len(step.time) / len(test.time) / 2)
    return Outcome("stream", dataset, scorer.median, scorer.cases, scorer.tallies)


def random_split(dataset: Dataset, log: Log, seed: int = 0) -> tuple[Log, Log]:
    """Four fifths of the pairs to train on, and the rest to test."""
    pairs = folded(log, dataset)
    count = len(pairs.time)
    kept = np.random.default_rng(seed).permutation(count) < int(count * RANDOM_TRAINING)
    return pairs.take(kept), pairs.take(~kept)


def random_protocol(
    dataset: Dataset,
    log: Log,
    systems: Sequence[System],
    *,
    seed: int = 0,
    progress: Progress = lambda share: None,
) -> Outcome:
    """Test on a random split, which mixes past and future, so timestamps are dropped. nDCG is per user."""
    timeless = log._replace(time=np.zeros_like(log.time))
    return _held_out("random", dataset, *random_split(dataset, timeless, seed), systems, progress)


def given_protocol(
    dataset: Dataset,
    training: Log,
    test: Log,
    systems: Sequence[System],
    *,
    progress: Progress = lambda share: None,
) -> Outcome:
    """Train on one log and score the other without learning it. nDCG is per user."""
    return _held_out("given", dataset, training, folded(test, dataset), systems, progress)


def _held_out(
    protocol: Literal["random", "given"],
    dataset: Dataset,
    training: Log,
    test: Log,
    systems: Sequence[System],
    progress: Progress,
) -> Outcome:
    scorer = _Scorer(dataset, training, test, np.append(training.value, test.value), systems, progress)
    rows = by_user(test, len(dataset.user_ids))
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(rows.indptr)))[:MOST_USERS]
    for user in users.tolist():
        scorer.score(user, *history_of(rows, user)[:2], each_alone=False)
        progress(1 / len(users) / 2)
    return Outcome(protocol, dataset, scorer.median, scorer.cases, scorer.tallies)


class _Scorer:
    """Fits the systems, then puts the same questions to each."""

    def __init__(
        self,
        dataset: Dataset,
        training: Log,
        test: Log,
        all_values: NDArray[np.float32],
        systems: Sequence[System],
        progress: Progress,
    ) -> None:
        if not len(training.time) or not len(test.time):
            counts = f"{len(training.time)} to train on and {len(test.time)} to test"
            raise InputError(f"too few ratings to evaluate: there are {counts}")
        self.median = float(np.median(all_values)) if dataset.explicit else None
        self.cases = Cases(trained=len(training.time))
        self.tallies = [Tally(system.name) for system in systems]
        self._systems = systems
        rows = by_user(folded(training, dataset), len(dataset.user_ids))
        self._histories = Histories(rows, dataset)
        self._known_items = np.zeros(len(dataset.item_ids), np.bool_)
        self._known_items[training.item] = True
        for system in systems:
            system.fit(Training(dataset, training, rows))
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
        history = self._histories[user]
        new_user, new_items = not len(history.items), ~self._known_items[items]
        repeats = np.isin(items, history.items)
        relevant = (values > 0 if self.median is None else values >= self.median) & ~repeats
        self.cases.tested += len(items)
        self.cases.ranked += int(relevant.sum())
        self.cases.repeats += int(repeats.sum())
        self.cases.new_users += new_user * len(items)
        self.cases.new_items += int(new_items.sum())

        cold = new_items | new_user
        wanted = [(items[relevant], bool(cold[relevant].all()))] if relevant.any() else []
        if each_alone:
            wanted = list(zip(items[relevant, None], cold[relevant].tolist(), strict=True))
        for system, tally in zip(self._systems, self.tallies, strict=True):
            if self.median is not None and (predicted := system.predict(user, history, items)) is not None:
                tally.errors += zip((predicted - values).tolist(), cold.tolist(), strict=True)
            if wanted and (listed := system.recommend(user, history, TOP)) is not None:
                tally.gains += [(ndcg(listed, answers), is_cold) for answers, is_cold in wanted]
                tally.listed.update(listed.tolist())
