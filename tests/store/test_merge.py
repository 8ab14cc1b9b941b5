import numpy as np
import pytest

from stream_lfm.store.key_index import KeyIndex
from stream_lfm.store.layout import Side
from stream_lfm.store.merge import merge
from stream_lfm.store.segments import pack
from tests.support.plain_merge import plain_merge


def folded(base, tail, implicit, keep_deletes):
    records = np.frombuffer(base.tobytes() + tail.tobytes(), base.dtype)
    bounds = np.array([[0, len(base), len(base), len(records)]])
    return merge(records, bounds, implicit=implicit, keep_deletes=keep_deletes, by_time=True)


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_compacting_at_any_moments_gives_the_plain_fold(seed, implicit):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 300))
    items = random.choice(random.integers(1 << 62, size=random.integers(1, 60)), count)
    times, values, deletes = (
        random.integers(30, size=count),
        random.integers(-2, 6, count),
        random.random(count) < 0.2,
    )
    records = pack(Side.USER, np.where(deletes, ~items, items), times, values)

    base = records[:0]
    *earlier, last = np.split(records, np.sort(random.integers(count, size=4)))
    for tail in earlier:
        base = pack(Side.USER, *folded(base, tail, implicit, keep_deletes=True)[1:])
    _, other, time, value = folded(base, last, implicit, keep_deletes=False)

    events = [
        {"op": "delete" if gone else "rate", "user": "u", "item": item, "rating": rating, "timestamp": at}
        for item, at, rating, gone in zip(items, times, values, deletes, strict=True)
    ]
    expected = plain_merge(events, implicit)
    assert len(other) == len(expected)
    assert {("u", key): (amount, at) for key, at, amount in zip(other, time, value, strict=True)} == expected
    assert (np.diff(time) >= 0).all()
    assert other.tolist() == folded(records[:0], records, implicit, keep_deletes=False).other.tolist()


def test_key_index_numbers_keys_by_first_appearance_as_it_grows():
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(1 << 63, size=5_000), 20_000)
    index, expected = KeyIndex(), {}
    for piece in np.array_split(keys, 7):
        assert index.add(piece).tolist() == [expected.setdefault(key, len(expected)) for key in piece]
    assert index.keys.tolist() == list(expected)
    assert index.find(np.array([12345, keys[0]])).tolist() == [-1, 0]
