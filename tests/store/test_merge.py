import numpy as np
import pytest

from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Side, pack
from stream_lfm.store.merge import MergeRule
from tests.support.plain_merge import plain_merge

VIEW, CART, PURCHASE, RETURN, SKIP = range(1, 6)


def survivors(rule, base, tail, keep_deletes):
    records = np.frombuffer(base.tobytes() + tail.tobytes(), base.dtype)
    bounds = np.array([[0, len(base), len(records)]])
    return records, *rule.survivors(records, bounds, keep_deletes=keep_deletes, by_time=True)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_compacting_at_any_moments_gives_the_plain_merge(seed, implicit):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 300))
    items = random.choice(random.integers(1 << 62, size=random.integers(1, 60)), count)
    times, values, deletes = (
        random.integers(30, size=count),
        random.integers(-2, 6, count),
        random.random(count) < 0.2,
    )
    records = pack(Side.USER, np.where(deletes, ~items, items), times, values)

    rule, base = MergeRule(implicit), records[:0]
    *earlier, last = np.split(records, np.sort(random.integers(count, size=4)))
    for tail in earlier:
        both, _, places = survivors(rule, base, tail, keep_deletes=True)
        base = both[places]
    _, other, time, value, _ = rule.entries(*survivors(rule, base, last, keep_deletes=False))

    events = [
        {"op": "delete" if gone else "rate", "user": "u", "item": item, "rating": rating, "timestamp": at}
        for item, at, rating, gone in zip(items, times, values, deletes, strict=True)
    ]
    expected = plain_merge(events, implicit)
    assert len(other) == len(expected)
    assert {("u", key): (amount, at) for key, at, amount in zip(other, time, value, strict=True)} == expected
    assert (np.diff(time) >= 0).all()
    at_once = rule.merge_rows(np.array([0, count]), records["other"], times, values)
    assert other.tolist() == at_once.other.tolist()


@pytest.mark.parametrize(
    ("events", "total"),
    [
        ([(VIEW, 1), (CART, 1), (PURCHASE, 1)], 9),
        ([(VIEW, 1), (CART, 1), (PURCHASE, 1), (RETURN, 1)], 0),
        ([(VIEW, 1), (PURCHASE, 2), (RETURN, -2)], 0),
        ([(VIEW, 1), (PURCHASE, 3), (PURCHASE, -3)], 0),
        ([(VIEW, 1), (PURCHASE, 2), (RETURN, 1)], 6),
        ([(PURCHASE, 1), (RETURN, 1), (PURCHASE, 1)], 5),
        ([(VIEW, 1), (PURCHASE, 1), (SKIP, 1)], 5.5),
        ([(0, 7), (RETURN, 1)], 2),
    ],
)
def test_a_return_cancels_its_purchase_and_what_led_to_it(events, total):
    codes, quantities = np.array(events).T
    rule, same = MergeRule(True, [1, 1, 3, 5, -5, -0.5]), np.zeros(len(events), np.int64)
    for times in (np.arange(len(events)), np.arange(len(events))[::-1]):
        entries = rule.merge_rows(np.array([0, len(events)]), same, times, quantities, codes)
        assert (entries.value.tolist(), entries.types.tolist()) == (
            [total],
            [sum({1 << code for code in codes})],
        )


def test_key_index_numbers_keys_by_first_appearance_as_it_grows():
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(1 << 63, size=5_000), 20_000)
    index, expected = KeyIndex(), {}
    for piece in np.array_split(keys, 7):
        assert index.add(piece).tolist() == [expected.setdefault(key, len(expected)) for key in piece]
    assert index.keys.tolist() == list(expected)
    assert index.find(np.array([12345, keys[0]])).tolist() == [-1, 0]
