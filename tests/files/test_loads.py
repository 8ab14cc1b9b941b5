"""Loading twice, resuming and grown files, on real Redis with implicit counts, where a repeat would show."""

import hashlib
import json
import time
from collections import Counter
from dataclasses import replace
from itertools import islice
from zlib import crc32

import numpy as np
import pytest

from stream_lfm.errors import InputError
from stream_lfm.events.batch import Span
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.files import text
from stream_lfm.files.reader import EventFile
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.maintain.load_file import Loads, NotesFile, file_batches, file_marks
from stream_lfm.retrain.run import retrain
from stream_lfm.store.store import Store
from tests.files.reading import NOW, saved
from tests.support.batches import rows_of

PAIRS = [(f"u{n % 7}", f"i{n * n % 11}") for n in range(200)]


@pytest.fixture
def store(settings):
    with Store.open(replace(settings, feedback="implicit")) as store:
        yield store


@pytest.fixture
def load(store, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)

    def load(pairs, batches=None, again=False, separator=",", compress=False):
        content = "\n".join(map(separator.join, [("user", "item"), *pairs]))
        path = saved(tmp_path, content, compress=compress)
        with EventFile(path, store.settings, "implicit", marks=file_marks(store)) as file:
            some = islice(file_batches(store, file, again=again), batches)
            return load_batches(store, store.settings, some, train=False).applied

    return load


def stored(store):
    return [row for batch in current_ratings(store) for row in rows_of(batch)]


def counts(store):
    return {(user, item): value for user, item, value, _ in stored(store)}


def test_a_second_load_changes_nothing_whatever_the_format(store, load):
    assert load(PAIRS) == 200
    before = stored(store)
    assert load(PAIRS, separator="\t", compress=True) == 0
    assert sorted(stored(store)) == sorted(before)
    assert counts(store) == Counter(PAIRS)


def test_a_resumed_load_keeps_its_time(store, load):
    first = load(PAIRS, batches=1)
    assert 0 < first < 200 and load(PAIRS) == 200 - first
    assert counts(store) == Counter(PAIRS)
    assert len({row[3] for row in stored(store)}) == 1


def test_a_grown_file_adds_its_new_rows(store, load):
    assert [load(PAIRS[:rows]) for rows in (3, 90, 200, 90, 200)] == [3, 87, 110, 0, 0]
    assert counts(store) == Counter(PAIRS)


def test_a_file_that_grew_after_an_interrupted_load(store, load):
    load(PAIRS[:150], batches=1)
    load(PAIRS)
    assert load(PAIRS[:150]) == 0
    assert counts(store) == Counter(PAIRS)


@pytest.mark.parametrize("changed", [PAIRS[:100], [*PAIRS[:100], ("new", "row"), *PAIRS[100:]]])
def test_an_edited_file_needs_again(store, load, changed):
    load(PAIRS)
    with pytest.raises(InputError, match="would count twice"):
        load(changed)
    assert counts(store) == Counter(PAIRS)
    assert load(changed, again=True) == len(changed)
    assert load([*changed, ("one", "more")]) == 1
    assert counts(store) == Counter([*PAIRS, *changed, ("one", "more")])


def test_another_file_adds_up(store, load):
    other = [(f"v{n}", "i1") for n in range(20)] + PAIRS[50:53]  # three rows are equal by chance
    assert (load(PAIRS), load(other), load([])) == (200, 23, 0)
    assert counts(store) == Counter(PAIRS + other)


def load_frame(store, frame, **changes):
    with EventFile(
        frame, replace(store.settings, **changes), store.feedback, marks=file_marks(store)
    ) as file:
        return load_batches(store, store.settings, file_batches(store, file), train=False)


FRAME = {"user": list(range(30)), "item": ["i"] * 30, "rating": [1] * 29 + [9], "event": ["view"] * 30}


def test_a_wider_scale_lets_in_the_ratings_that_were_set_aside(settings):
    with Store.open(settings) as store:
        load_frame(store, FRAME, rating_max=5)
        load_frame(store, FRAME)
        assert sorted(counts(store).values()) == FRAME["rating"]


@pytest.mark.parametrize("changes", [{}, {"event_types": {"view": "2"}}])
def test_other_settings_do_not_count_a_file_twice(store, changes):
    load_frame(store, FRAME, rating_max=5)
    with pytest.raises(InputError, match="other settings"):
        load_frame(store, FRAME, **changes)


def events(numbers, **more):
    """Implicit events, each at a time of its own."""
    numbers = list(numbers)
    columns = {"user": [n % 97 for n in numbers], "item": [n % 1009 for n in numbers]}
    return (
        columns
        | {"timestamp": [1_700_000_000 + n for n in numbers]}
        | {n: list(map(f, numbers)) for n, f in more.items()}
    )


OVERLAPS = {
    "re-sorted": range(4999, -1, -1),
    "prepended": range(-50, 5000),
    "rolling": range(4000, 9000),
    "one shared row": range(4999, 9000),
    "a small part": [2345, 2346],
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_shared_events_are_refused(store, name):
    load_frame(store, events(range(5000)))
    with pytest.raises(InputError, match="count twice"):
        load_frame(store, events(OVERLAPS[name]))
    assert load_frame(store, events(range(5000, 9000))).applied == 4000


@pytest.mark.parametrize(
    "numbers", [range(99, -1, -1), range(-5, 100), range(60, 300), range(97, 300), range(-200, 3)]
)
def test_shared_rows_without_times_are_refused(load, numbers):
    load([(f"u{n}", "i") for n in range(100)])
    with pytest.raises(InputError, match="count twice"):
        load([(f"u{n}", "i") for n in numbers])


def test_another_type_at_the_same_time_is_another_event(store):
    files = [events(range(10), type=lambda _, name=name: name) for name in ("view", "buy")]
    assert [load_frame(store, file).applied for file in files] == [10, 10]


def test_event_ids_let_a_rolling_export_count_once(store):
    assert [load_frame(store, events(range(n, n + 100), event_id=str)).applied for n in (0, 60)] == [100, 60]
    forgetful = Loads(store.sources, store, "implicit", event_id_memory=1e-6)
    with (
        EventFile(
            events(range(90, 190), event_id=str), store.settings, "implicit", marks=forgetful.marks
        ) as file,
        pytest.raises(InputError, match="count twice"),
    ):
        forgetful.to_load(file, again=False)


def test_other_weights_do_not_make_another_file(store):
    assert [load_frame(store, FRAME, event_types={"view": weight}).applied for weight in (1, 2)] == [30, 0]


def format_1_note(pairs, weight):
    """What format 1 noted of a load of untimed rows that all had this weight."""
    words = np.zeros((len(pairs), 4), np.uint64)
    words[:, 0] = [crc32(user.encode()) << 32 | crc32(item.encode()) for user, item in pairs]
    words[:, 1:3] = np.array([weight, np.inf]).view(np.uint64)
    digest = hashlib.sha256(words.tobytes()).hexdigest()[:32]
    return {
        "digest": digest,
        "rows": len(pairs),
        "good_rows": len(pairs),
        "head": None,
        "time": NOW,
        "grown_from": None,
    }


def test_what_format_1_noted_still_counts(store):
    pairs, note = PAIRS[:10], format_1_note(PAIRS[:10], weight=5)
    batch = EventDecoder(store.settings, "implicit").from_events(
        [{"user": u, "item": i} for u, i in pairs], NOW
    )
    batch.span, batch.timed[:] = Span(f"file:{note['digest']}:{NOW}", 0, 10), True
    load_batches(store, store.settings, [batch], train=False)
    store.sources.note(f"load:{note['digest']}", json.dumps(note))

    def load(pairs):
        users, items = map(list, zip(*pairs, strict=True))
        return load_frame(
            store, {"user": users, "item": items, "event": ["buy"] * len(users)}, event_types={"buy": 5}
        ).applied

    with pytest.raises(InputError, match="count twice"):
        load(pairs[::-1])
    assert [load(pairs), load(PAIRS[:12])] == [0, 2]


@pytest.fixture
def rated(settings):
    with Store.open(settings) as store:
        yield store


def ratings(count, **changes):
    users = [f"u{n}" for n in range(count)]
    return {"user": users, "item": ["i"] * count, "rating": [changes.get(user, 3) for user in users]}


def ingest(store, *events):
    batch = EventDecoder(store.settings, store.feedback).from_events(events, time.time_ns() // 1000)
    load_batches(store, store.settings, [batch], train=False)


@pytest.mark.parametrize("sizes", [[5], [5, 8], [3000]])
@pytest.mark.parametrize("order", [1, -1])
def test_an_edited_file_without_times_outranks_no_later_change(rated, sizes, order):
    load_frame(rated, ratings(sizes[0]))
    ingest(
        rated,
        {"op": "forget_user", "user": "u0"},
        {"op": "delete", "user": "u1", "item": "i"},
        {"user": "u2", "item": "i", "rating": 5},
    )
    load_frame(rated, ratings(sizes[-1]))
    last = f"u{sizes[-1] - 1}"
    load_frame(rated, {name: cells[::order] for name, cells in ratings(sizes[-1], u3=1, **{last: 2}).items()})
    found = counts(rated)
    assert [found.get((user, "i")) for user in ("u0", "u1", "u2", "u3", last)] == [None, None, 5, 1, 2]


def test_erasures_outlast_their_memory_once_a_file_has_no_times(settings):
    with Store.open(replace(settings, deletion_memory=0, factors=4)) as store:
        load_frame(store, ratings(5))
        ingest(store, {"op": "forget_user", "user": "u0"}, {"op": "delete", "user": "u1", "item": "i"})
        retrain(store, store.settings, force=True)
        load_frame(store, ratings(5, u3=1))
        assert counts(store) == {("u2", "i"): 3, ("u3", "i"): 1, ("u4", "i"): 3}


def test_a_file_of_new_ratings_outranks_earlier_ones(rated):
    load_frame(rated, ratings(10))
    ingest(rated, {"user": "u2", "item": "i", "rating": 5})
    load_frame(rated, {"user": ["u2"], "item": ["i"], "rating": [1]})
    assert counts(rated)["u2", "i"] == 1


@pytest.mark.parametrize("times", [{}, {"timestamp": [1_700_000_000] * 3}])
def test_undoing_an_edit(rated, times):
    for stars in (3, 1, 3, 1):
        load_frame(rated, ratings(3, u1=stars) | times)
        assert counts(rated)["u1", "i"] == stars
    assert load_frame(rated, ratings(3, u1=1) | times).applied == 0


def test_again_brings_no_forgotten_user_back(store, load):
    load(PAIRS)
    ingest(store, {"op": "forget_user", "user": "u0"})
    load(PAIRS[1:], again=True)
    assert counts(store) == Counter(pair for pair in PAIRS + PAIRS[1:] if pair[0] != "u0")


def test_an_unfinished_publish_is_not_repeated(tmp_path, settings):
    def start(numbers):
        loads = Loads(NotesFile(tmp_path / "notes.json"), None, "implicit", 1, "topic")
        with EventFile(events(numbers), settings, "implicit", marks=loads.marks) as file:
            return sum(map(len, loads.to_publish(file, again=False)))

    assert start(range(100)) == 100
    with pytest.raises(InputError, match="partly published"):
        start(range(100))
    assert start(range(40, 100)) == 60
