"""The whole product as a system under test: events and lookups go through `Recommender` and Redis."""

import numpy as np

from stream_lfm import Event, Recommender
from stream_lfm.evaluate.system import System


class ThroughRedis(System):
    name = "stream-lfm on Redis"

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = recommender

    def fit(self, training):
        self._recommender.ingest(
            Event(op="set_item", item=item, title=details.title, tags=details.tags)
            for item, details in training.dataset.catalog.items()
            if details.title or details.tags
        )
        self.learn(training.log)
        self._recommender.retrain()

    def learn(self, events):
        self._recommender.ingest(
            Event(user=user, item=item, rating=value, timestamp=time / 1e6)
            for user, item, value, time in zip(*(column.tolist() for column in events), strict=True)
        )

    def predict(self, user, history, items):
        return np.array([r.predicted_rating for r in self._recommender.predict_many(user, items.tolist())])

    def recommend(self, user, history, n, exclude):
        listed = self._recommender.recommend(user, n, include_seen=len(exclude) < len(history.items))
        return np.array([int(r.item) for r in listed], np.int64)
