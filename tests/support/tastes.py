"""Small seeded sets of ratings for the model's tests, and models trained on them."""

from typing import NamedTuple

import numpy as np

from stream_lfm.evaluate.dataset import Dataset, Log, by_user, merged
from stream_lfm.model.content import terms_of
from stream_lfm.model.rows import Rows, history_of
from stream_lfm.model.scorer import UserScorer
from stream_lfm.model.table import ItemTable
from stream_lfm.model.train import Trained, train
from stream_lfm.settings.model import ModelSettings

SECOND = 1_000_000
DAY = 86_400 * SECOND
START = 1_600_000_000 * SECOND


def log_of(events):
    """From (user, item, value) or (user, item, value, time); by default a minute apart."""
    events = sorted(((*e, START + 60 * SECOND * at)[:4] for at, e in enumerate(events)), key=lambda e: e[3])
    kinds = (np.int32, np.int32, np.float32, np.int64)
    return Log(*(np.array([e[column] for e in events], kind) for column, kind in enumerate(kinds)))


def dataset_of(log, feedback="ratings"):
    names = ([str(n) for n in range(column.max(initial=-1) + 1)] for column in (log.user, log.item))
    return Dataset(feedback, *names)


def grouped_log(users=200, items=120, each=20, groups=4, seed=0):
    """Users mostly rate, and like, the items whose number modulo `groups` is their own."""
    random = np.random.default_rng(seed)
    events = []
    for user in range(users):
        own = np.arange(items) % groups == user % groups
        odds = np.where(own, 12.0, 1.0)
        for item in random.choice(items, each, replace=False, p=odds / odds.sum()):
            events.append(
                (user, item, np.clip(round((4.3 if own[item] else 2) + random.normal(0, 0.6)), 1, 5))
            )
    return log_of([events[at] for at in random.permutation(len(events))])


class Model(NamedTuple):
    rows: Rows
    trained: Trained
    table: ItemTable

    @property
    def params(self):
        return self.trained.params

    def taste(self, user):
        return UserScorer(self.table, *history_of(self.rows, user))

    def top(self, user, n):
        return self.taste(user).top(n, exclude=history_of(self.rows, user)[0])[0].tolist()


def model_of(log, feedback="ratings", previous=None, titles=(), **settings):
    dataset = dataset_of(log, feedback)
    rows = by_user(merged(log, dataset), len(dataset.user_ids))
    items = max(len(dataset.item_ids), len(titles))
    terms = terms_of(np.arange(len(titles)), titles, [()] * len(titles))
    trained = train(rows, items, feedback, ModelSettings(**settings), previous, terms=terms)
    table = ItemTable(trained.params, trained.item_rows, trained.associations)
    table.put_terms(np.arange(items), terms)
    return Model(rows, trained, table)
