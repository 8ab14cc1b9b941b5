"""Loading twice, resuming and grown files, on real Redis with implicit counts, where a repeat would show."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from stream_lfm.errors import InputError
from stream_lfm.files import text
from stream_lfm.files.reader import EventFile
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.maintain.contents import current_ratings
from stream_lfm.maintain.load_file import file_batches, file_marks
from stream_lfm.store.store import Store
from tests.files.reading import saved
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
