"""A small catalogue in which the right answers are obvious: each viewer loves one genre."""

import json
import random

import msgspec

from stream_lfm import Event

GENRES = ("crime", "comedy", "space")
FILMS = [f"{genre}-{number}" for genre in GENRES for number in range(20)]
VIEWERS = [f"{genre}-fan-{number}" for genre in GENRES for number in range(25)]
START = 1_700_000_000
LATER = START + 10 * 86_400  # long after every event of `cinema`


def genre_of(name):
    return name.split("-")[0]


def cinema():
    """Even-numbered films are also tagged Classic. Each viewer rates 10 of their genre and 3 others."""
    rng = random.Random(0)
    events = [
        Event(
            op="set_item",
            item=film,
            title=film.replace("-", " Story ").title(),
            tags=[genre_of(film).title(), *(["Classic"] if number % 2 == 0 else [])],
            attributes={
                "year": 1960 + number,
                "studio": "Acme" if number % 3 == 0 else "Other",
                "region": ["at", "de"] if number % 4 < 2 else ["fr"],
            },
            timestamp=START,
        )
        for number, film in enumerate(FILMS)
    ]
    ratings = []
    for viewer in VIEWERS:
        own = [film for film in FILMS if genre_of(film) == genre_of(viewer)]
        ratings += [(viewer, film, rng.choice([4, 4.5, 5])) for film in rng.sample(own, 10)]
        ratings += [(viewer, film, rng.choice([1, 2])) for film in rng.sample(sorted({*FILMS} - {*own}), 3)]
    rng.shuffle(ratings)
    return events + [rate(*rating, START + 60 * minute) for minute, rating in enumerate(ratings)]


def rate(user, item, rating=5, timestamp=LATER):
    return Event(user=user, item=item, rating=rating, timestamp=timestamp)


def outline(answer):
    """An answer as JSON data without its floats, whose last digits depend on the order of loading."""
    return json.loads(msgspec.json.encode(answer), parse_float=lambda text: None)


def ids(page):
    return [found.item for found in page]
