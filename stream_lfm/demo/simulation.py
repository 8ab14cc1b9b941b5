"""Invented films and viewers. A title gives its genre away, so that anyone can judge a list."""

from collections import defaultdict
from itertools import accumulate, product
from random import Random
from typing import NamedTuple

from stream_lfm.events.event import Event

FILMS_PER_GENRE = 50

_PAST_RATINGS = 40_000
_PAST_SECONDS = 30 * 86400
_ACTIVE_VIEWERS = 600
_RATINGS_PER_VIEWER = 25
_LOYALTY = 0.75

# A title is one opening and one ending of its genre.
_TITLE_PARTS = {
    "Sci-Fi": (
        "Signal from, Return to, Androids of, Last Orbit of, Colony on, Escape from, Starship to, Clones of",
        "Andromeda, Titan, Planet Nine, the Red Nebula, Station Zero, Proxima, the Ion Belt, Europa",
    ),
    "Romance": (
        "A Kiss in, Love Letters from, Two Hearts in, A Wedding in, Falling for You in, Our Summer in, "
        "One More Dance in, Sweethearts of",
        "Lisbon, Verona, the Rain, Provence, April, Kyoto, the Rose Garden, Montmartre",
    ),
    "Horror": (
        "The Haunting of, Screams from, The Curse of, Something Lives in, Nightfall at, The Dead of, "
        "Never Enter, Whispers in",
        "Crow Manor, the Cellar, Ward 13, the Crypt, Gallows Wood, the Attic, Black Marsh, the Morgue",
    ),
    "Western": (
        "Showdown at, Riders of, The Sheriff of, Stagecoach to, Outlaws of, Six Guns for, High Sun over, "
        "The Bounty at",
        "Dry Gulch, Coyote Creek, Red Mesa, Vulture Pass, Cactus Flats, Rio Seco, Fort Dust, Mustang Ridge",
    ),
    "Comedy": (
        "My Ridiculous, The World's Worst, Oops! Wrong, The Accidental, Dad's Disastrous, Another Awkward, "
        "Three Fools and a, Grandma's Secret",
        "Road Trip, Office Party, Babysitter, Bake Sale, Roommate, Talent Show, Llama, Camping Weekend",
    ),
    "Crime": (
        "Murder at, The Heist at, Detectives of, The Witness from, Dirty Money at, No Alibi at, Stakeout at, "
        "The Case of",
        "Pier Nine, the Grand Casino, Fifth Precinct, the Diamond Vault, Union Bank, the Night Market, "
        "Canal Street, the Hotel Royal",
    ),
    "Fantasy": (
        "The Dragon of, Wizards of, The Sword of, The Elf Queen of, A Spell for, The Crown of, Quest for, "
        "The Griffin of",
        "Emberfall, the Seven Towers, Silverwood, the Frost Realm, Moonvale, the Sunken City, Thornkeep, "
        "the Mist Isles",
    ),
    "Documentary": (
        "The Secret Life of, A Year among, The Science of, Understanding, A Short History of, Saving the, "
        "The Truth about, In Search of",
        "Bees, Glaciers, Coral Reefs, Whales, Rainforests, Wolves, Rivers, Octopuses",
    ),
}
GENRES = tuple(_TITLE_PARTS)


class Film(NamedTuple):
    id: str
    title: str
    genre: str
    quality: float  # in stars, around 0
    fame: float  # relative chance of being watched

    def event(self, timestamp: float) -> Event:
        return Event(op="set_item", item=self.id, title=self.title, tags=[self.genre], timestamp=timestamp)


def invent_films(random: Random) -> list[Film]:
    films: list[Film] = []
    for genre, (openings, endings) in _TITLE_PARTS.items():
        titles = [" ".join(parts) for parts in product(openings.split(", "), endings.split(", "))]
        for rank, title in enumerate(random.sample(titles, FILMS_PER_GENRE)):
            films.append(Film(f"film-{len(films) + 1}", title, genre, random.gauss(0, 0.35), 1 / (rank + 6)))
    return films


class Viewer(NamedTuple):
    """Loves two genres, dislikes two, and mostly watches what they love."""

    id: str
    loves: list[str]
    dislikes: list[str]
    generosity: float


class Simulation:
    """An endless source of ratings. New viewers keep replacing old ones, so nobody runs out of films."""

    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed)
        self.films = invent_films(self._random)
        self._by_genre: dict[str, list[Film]] = defaultdict(list)
        for film in self.films:
            self._by_genre[film.genre].append(film)
        self._fame = {
            genre: list(accumulate(film.fame for film in films)) for genre, films in self._by_genre.items()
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
        place = random.randrange(_ACTIVE_VIEWERS)
        if random.random() < 1 / _RATINGS_PER_VIEWER:
            self._active[place] = self._new_viewer()
        viewer = self._active[place]
        genre = random.choice(viewer.loves if random.random() < _LOYALTY else GENRES)
        [film] = random.choices(self._by_genre[genre], cum_weights=self._fame[genre])
        taste = 4.3 if genre in viewer.loves else 1.6 if genre in viewer.dislikes else 2.9
        stars = round(taste + film.quality + viewer.generosity + random.gauss(0, 0.45))
        return Event(user=viewer.id, item=film.id, rating=min(5, max(1, stars)), timestamp=timestamp)

    def _new_viewer(self) -> Viewer:
        self._arrivals += 1
        genres = self._random.sample(GENRES, 4)
        return Viewer(f"viewer-{self._arrivals}", genres[:2], genres[2:], self._random.gauss(0, 0.3))
