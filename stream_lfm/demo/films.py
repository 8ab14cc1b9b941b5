"""An invented catalogue whose titles give their genre away, so that anyone can judge a list."""

from itertools import product
from random import Random
from typing import NamedTuple

from stream_lfm.events.event import Event

FILMS_PER_GENRE = 50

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
