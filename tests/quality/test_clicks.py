"""Attribution and intervals, on arrays."""

from collections import Counter

import numpy as np
import pytest

from stream_lfm.quality.clicks import MOST_COMPARED, MOST_LABELS, Responses, tabulate
from stream_lfm.quality.intervals import proportion
from stream_lfm.store.impressions import Shown

SECOND = 1_000_000
ITEMS = 5


def test_attribution_equals_a_plain_search():
    random = np.random.default_rng(0)
    users = np.sort(random.integers(20, size=300))
    times, labels = random.permutation(2_000)[:300] * SECOND, random.choice([b"a", b"b"], 300).tolist()
    lists = [random.permutation(8)[: random.integers(1, 5)] for _ in users]
    events = [random.integers(limit, size=2_000) for limit in (20, 8, 2_000, 3, 2)]
    responses = Responses(events[0], events[1], events[2] * SECOND, events[3] - 1, events[4] > 0)
    counted = set()
    for user, item, time, kind, positive in zip(*responses, strict=True):
        earlier = [n for n in np.flatnonzero((users == user) & (times <= time)) if item in lists[n]]
        latest = max(earlier, key=times.__getitem__, default=None)
        if latest is not None and time - times[latest] <= 100 * SECOND:
            counted |= {(latest, item, what) for what in (kind, "click" if positive else None)}
    expected = Counter((labels[number].decode(), what) for number, _, what in counted)

    shown = Shown(times, labels, np.array(list(map(len, lists))), np.concatenate(lists))
    table = tabulate([(np.bincount(users), shown, responses)], ["view", "cart"], 100)
    assert len(table.by_label()) == 2
    for row in table.by_label():
        assert row.clicks == expected[row.label, "click"] > 0
        for kind, name in enumerate(["view", "cart"]):
            assert row.type_rates[name].value == expected[row.label, kind] / row.items_shown


def experiment(random, lift, shared, users=400):
    """Users differ widely in how much they see and click. With `shared`, each sees both labels."""
    sizes = np.minimum(random.geometric(0.15, users), 40)
    owners = np.arange(users).repeat(sizes)
    is_b = random.random(len(owners)) < 0.5 if shared else owners % 2 == 1
    chances = (random.beta(1, 7, users)[owners] * np.where(is_b, lift, 1)).repeat(ITEMS)
    items = np.arange(len(chances))
    labels = np.where(is_b, b"b", b"a").tolist()
    shown = Shown(np.zeros(len(owners), np.int64), labels, np.full(len(owners), ITEMS), items)
    clicked = items[random.random(len(items)) < chances]
    same = np.ones(len(clicked), np.int64)
    responses = Responses(owners[clicked // ITEMS], clicked, same, -same, same > 0)
    return tabulate([(sizes, shown, responses)], [], 60)


@pytest.mark.parametrize("shared", [False, True], ids=["a label for each user", "both labels for all"])
def test_equal_labels_raise_about_one_false_alarm_in_twenty(shared):
    random = np.random.default_rng(0)
    tables = [experiment(random, 1.0, shared) for _ in range(500)]
    assert 0.025 <= np.mean([table.differences()[0].significant for table in tables]) <= 0.075
    rates = [table.by_label()[0].click_rate for table in tables]
    assert 0.92 <= np.mean([rate.low < 1 / 8 < rate.high for rate in rates]) <= 0.98


@pytest.mark.parametrize("shared", [False, True], ids=["a label for each user", "both labels for all"])
def test_a_planted_difference_is_found(shared):
    random = np.random.default_rng(0)
    gaps = [experiment(random, 1.25, shared, users=2_000).differences()[0] for _ in range(60)]
    assert {(gap.label, gap.baseline) for gap in gaps} == {("b", "a")}
    assert np.mean([gap.significant and gap.click_rate.value > 0 for gap in gaps]) >= 0.85
    assert np.mean([gap.click_rate.low < 0.25 / 8 < gap.click_rate.high for gap in gaps]) >= 0.85


def test_few_users_or_no_clicks_prove_little():
    assert proportion(np.array([500]), np.array([1_000])).low == 0
    assert proportion(np.array([500]), np.array([1_000])).high == 1
    assert proportion(np.zeros(20), np.full(20, 1_000)).high > 0.1


def test_rare_labels_are_reported_together():
    labels = [b"home"] * 5 + [b"request-%d" % number for number in range(500)]
    ones = np.ones(len(labels), np.int64)
    nothing = Responses(*[np.empty(0, np.int64)] * 4, np.empty(0, np.bool_))
    table = tabulate([(ones, Shown(ones, labels, ones, ones), nothing)], [], 60)
    rows = table.by_label()
    assert (rows[0].label, rows[-1].label, len(rows)) == ("home", "(other)", MOST_LABELS + 1)
    assert sum(row.impressions for row in rows) == sum(row.impressions for row in table.by_day()) == 505
    assert len(table.differences()) == MOST_COMPARED * (MOST_COMPARED - 1) // 2


def test_no_impressions_give_empty_tables():
    table = tabulate([], ["view"], 60)
    assert table.by_label() == table.by_day() == table.differences() == []
