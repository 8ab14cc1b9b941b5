"""Simulated viewers: each loves two genres, dislikes two, and mostly watches what they love."""

from collections import defaultdict
from itertools import accumulate
from random import Random
from typing import NamedTuple

from stream_lfm.demo.films import GENRES, Film, invent_films
from stream_lfm.events.event import Event

_PAST_RATINGS = 40_000
_PAST_SECONDS = 30 * 86400
_ACTIVE_VIEWERS = 600
_RATINGS_PER_VIEWER = 25
_LOYALTY = 0.75


class Viewer(NamedTuple):
    id: str
    loves: list[str]
    dislikes: list[str]
    generosity: float


class Audience:
    """An endless source of ratings. New viewers keep replacing old ones, so nobody runs out of films."""

    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed)
        self.films = invent_films(self._random)
        self._shelves: dict[str, list[Film]] = defaultdict(list)
        for film in self.films:
            self._shelves[film.genre].append(film)
        self._fame = {
            genre: list(accumulate(film.fame for film in shelf)) for genre, shelf in self._shelves.items()
        }
        self._arrivals = 0
        self._active = [self._new_viewer() for _ in range(_ACTIVE_VIEWERS)]

    def past(self, now: float) -> list[Event]:
        """The catalogue, then a month of ratings that ends at `now`."""
        start, step = now - _PAST_SECONDS, _PAST_SECONDS / _PAST_RATINGS
        ratings = [self.rating(start + number * step) for number in range(_PAST_RATINGS)]
        return [film.event(start) for film in self.films] + ratings

    def rating(self, timestamp: float) -> Event:
        random = self._random
        seat = random.randrange(_ACTIVE_VIEWERS)
        if random.random() < 1 / _RATINGS_PER_VIEWER:
            self._active[seat] = self._new_viewer()
        viewer = self._active[seat]
        genre = random.choice(viewer.loves if random.random() < _LOYALTY else GENRES)
        [film] = random.choices(self._shelves[genre], cum_weights=self._fame[genre])
        taste = 4.3 if genre in viewer.loves else 1.6 if genre in viewer.dislikes else 2.9
        stars = round(taste + film.quality + viewer.generosity + random.gauss(0, 0.45))
        return Event(user=viewer.id, item=film.id, rating=min(5, max(1, stars)), timestamp=timestamp)

    def _new_viewer(self) -> Viewer:
        self._arrivals += 1
        genres = self._random.sample(GENRES, 4)
        return Viewer(f"viewer-{self._arrivals}", genres[:2], genres[2:], self._random.gauss(0, 0.3))
