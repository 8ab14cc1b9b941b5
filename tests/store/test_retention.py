import time

import numpy as np
import pytest

from stream_lfm.retrain.run import retrain
from stream_lfm.store.erasure import retention_horizon
from tests.support.direct import START, Direct, random_events, rate
from tests.support.plain_merge import plain_merge

DAY = 86_400


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_old_events_go_at_a_retrain_and_stay_out(settings, feedback):
    events = random_events(0, 730, deletes=0.05)
    for number, event in enumerate(events):
        event["timestamp"] = START + number * DAY // 2
    events += [rate("early user", "early item", 5), rate("u1", "i1", 5, at=365 * DAY)]
    recent = [event for event in events if event["timestamp"] >= START + 275 * DAY]
    Direct(settings, feedback=feedback, retention=90 * DAY)
    direct = Direct(settings, auto_retrain=False)
    direct.write_and_die(events)
    direct.updater.recover()
    retrain(direct.store, direct.settings, force=True)
    direct.assert_sound(plain_merge(recent, feedback == "implicit"))
    assert not any(b"early" in content for content in direct.dump().values())
    assert direct.ingest(*events[:500]).applied == 0

    retrain(Direct(settings, retention=0).store, direct.settings, force=True)
    assert direct.ingest(*events[:500]).applied == 500


@pytest.mark.parametrize(
    ("days", "now", "horizon"),
    [
        ([range(365)], 400, 310),  # live data: by the clock
        ([range(365)], 5_000, 274),  # old data, or this machine's clock is wrong: by the newest event
        ([range(365), [5_000] * 30], 5_000, 274),  # a producer's clock is wrong
        ([range(365), [9_000] * 900], 370, 280),  # or ahead
        ([range(365), [5_000] * 300], 5_000, 4_910),  # the stream has resumed
        ([[9_000]], 370, 0),
    ],
)
def test_a_wrong_clock_does_not_move_the_horizon(days, now, horizon):
    assert retention_horizon([np.array(piece) * DAY for piece in days], 90 * DAY, now * DAY) == horizon * DAY


def test_live_events_age_by_the_clock(settings):
    direct, now = Direct(settings, retention=90 * DAY), int(time.time()) - START
    direct.write_and_die([rate("u", str(age), 3, at=now - age * DAY) for age in (200, 91, 89, 10)])
    assert direct.store.erasure.expire()
    assert set(direct.ratings()) == {("u", "89"), ("u", "10")}
