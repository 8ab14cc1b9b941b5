import numpy as np
import pytest

from stream_lfm.errors import InputError
from stream_lfm.evaluate.baselines import Follows, ItemNeighbours, SimilarContent, with_baselines
from stream_lfm.evaluate.figures import Answers, leads
from stream_lfm.evaluate.models import LiveModel
from stream_lfm.evaluate.protocols import (
    Cases,
    given_protocol,
    last_split,
    random_protocol,
    random_split,
    stream_protocol,
)
from stream_lfm.evaluate.system import System
from stream_lfm.events.batch import ItemDetails
from stream_lfm.settings.model import ModelSettings
from tests.support.tastes import SECOND, START, dataset_of, grouped_log, log_of


class Constant(System):
    """Predicts 3 and lists items 1, 2, 3, noting what it was told."""

    name = "constant"

    def fit(self, training):
        self.told = list(zip(training.log.user.tolist(), training.log.item.tolist(), strict=True))
        self.asked = []

    def learn(self, events):
        self.told += zip(events.user.tolist(), events.item.tolist(), strict=True)

    def predict(self, user, history, items):
        self.asked += [((user, item) in self.told, len(self.told)) for item in items.tolist()]
        assert history.items.tolist() == [item for known, item in self.told if known == user]
        return np.full(len(items), 3.0)

    def recommend(self, user, history, n, exclude):
        return np.array([1, 2, 3])


def test_each_batch_is_scored_before_it_is_learnt():
    log, system = grouped_log(users=50), Constant()
    stream_protocol(dataset_of(log), log, [system], events=50, batch=20)
    assert system.asked == [(False, 900)] * 20 + [(False, 920)] * 20 + [(False, 940)] * 10


def test_stream_figures_match_a_count_by_hand():
    events = [(0, item, 3) for item in range(2, 38)] + [(1, 2, 5), (1, 40, 4), (2, 1, 1), (0, 3, 3)]
    log = log_of(events)
    outcome = stream_protocol(dataset_of(log), log, [Constant()], batch=20)
    assert outcome.cases == Cases(trained=36, tested=4, ranked=2, repeats=1, new_users=3, new_items=2)
    figures = outcome.figures["constant"]
    assert (figures.rmse, figures.mae, figures.hit_rate, figures.coverage) == (1.5, 1.25, 0.5, 3 / 41)
    assert figures.ndcg == pytest.approx(1 / np.log2(3) / 2)
    assert figures.cold_rmse == pytest.approx(3**0.5)


def test_held_out_ndcg_is_per_user():
    training, test = log_of([(0, 0, 4), (1, 0, 4)]), log_of([(0, 1, 5), (0, 3, 4), (0, 2, 1), (1, 9, 4)])
    figures = given_protocol(dataset_of(test), training, test, [Constant()]).figures["constant"]
    assert figures.ndcg == pytest.approx(1.5 / (1 + 1 / np.log2(3)) / 2)


def test_a_random_split_never_has_a_pair_on_both_sides():
    log = log_of([(at % 10, at % 7, 1) for at in range(700)])
    training, test = random_split(dataset_of(log, "implicit"), log)
    assert (len(training.time), len(test.time)) == (56, 14)
    assert set(training.value) == set(test.value) == {10}
    assert not set(training.user * 7 + training.item) & set(test.user * 7 + test.item)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("protocol", [stream_protocol, random_protocol])
def test_personal_systems_beat_the_others_where_tastes_differ(feedback, protocol):
    log = grouped_log(users=300)
    dataset, model = dataset_of(log, feedback), LiveModel(ModelSettings())
    figures = protocol(
        dataset, log, with_baselines(model, dataset, streamed=protocol is stream_protocol)
    ).figures
    for name in ("stream-lfm", "item neighbours"):
        assert figures[name].ndcg > 2 * max(figures["popularity"].ndcg, figures["trending"].ndcg)
    if dataset.explicit:
        assert figures["stream-lfm"].rmse < 0.9 * figures["biases only"].rmse
        assert figures["gradient descent"].rmse < 1.1 * log.value.std()


def test_a_neighbour_prediction_is_the_similarity_weighted_mean():
    training = log_of([(0, 1, 5), (0, 2, 2), (1, 0, 3), (1, 1, 3), (2, 0, 3), (2, 1, 3), (2, 2, 3)])
    outcome = given_protocol(dataset_of(training), training, log_of([(0, 0, 0)]), [ItemNeighbours()])
    near, far = 2 / (6**0.5 + 10), 1 / (2 + 10)
    assert outcome.figures["item neighbours"].mae == pytest.approx((5 * near + 2 * far) / (near + far))


@pytest.mark.parametrize("protocol", [stream_protocol, random_protocol])
def test_one_rating_is_too_few(protocol):
    log = log_of([(0, 0, 5)])
    with pytest.raises(InputError, match="too few ratings"):
        protocol(dataset_of(log), log, [Constant()])


def test_events_are_scored_one_at_a_time_by_default():
    log, system = grouped_log(users=50), Constant()
    stream_protocol(dataset_of(log), log, [system], events=3)
    assert system.asked == [(False, 900), (False, 901), (False, 902)]


def test_ties_are_shuffled_unless_the_file_has_only_an_order():
    def learnt(times):
        log, system = log_of([(0, item, 3, time) for item, time in enumerate(times)]), Constant()
        stream_protocol(dataset_of(log), log, [system])
        return [item for _, item in system.told]

    tied = learnt([START] * 20 + [START + SECOND] * 20)
    assert tied[:20] != sorted(tied[:20]) == list(range(20))
    assert learnt([START] * 40) == list(range(40))


def test_the_last_split_spaces_out_a_file_without_timestamps():
    events = [(0, 5), (0, 6), (0, 7), (1, 8), (2, 9), (2, 5)]
    training, test = last_split(log_of([(*pair, 1, START) for pair in events]))
    assert (test.user.tolist(), test.item.tolist()) == ([0, 2], [7, 5])
    minutes = (training.time - START) // (60 * SECOND)
    assert list(zip(training.item.tolist(), minutes.tolist(), strict=True)) == [
        (5, -2),
        (6, -1),
        (9, -1),
        (8, 0),
    ]


def test_what_follows_is_learnt_from_the_stream():
    old = [(user, user % 20, 1) for user in range(900)]
    new = [(900 + user, 20 + step, 1) for user in range(50) for step in range(2)]
    log = log_of(old + new)
    gains = stream_protocol(dataset_of(log, "implicit"), log, [Follows()]).answers[0].gains
    assert [gain for gain, *_ in gains[1::2]] == [0] + [1] * 49


def test_similar_content_finds_an_item_without_events():
    training, test = log_of([(0, 0, 1), (1, 1, 1)]), log_of([(0, 3, 1)])
    titles = ["Red teacup", "Red oak stool", "Foot stool", "TEACUP, blue"]
    catalog = {item: ItemDetails(title) for item, title in enumerate(titles)}
    dataset = dataset_of(log_of([(1, 3, 1)]), "implicit")._replace(catalog=catalog)
    assert given_protocol(dataset, training, test, [SimilarContent()]).figures["similar content"].ndcg == 1


def test_intervals_hold_the_truth_though_a_users_events_go_together():
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        users = np.arange(60).repeat(random.integers(1, 30, 60))
        chances = random.beta(2, 3, 60)[users]
        ours, baseline = Answers("ours", False, 0), Answers("baseline", True, 0)
        for system, share in ((ours, 1.0), (baseline, 0.75)):
            hits = random.random(len(users)) < share * chances
            system.gains = list(zip(hits.tolist(), users.tolist(), [False] * len(users), strict=True))
        figure, lead = ours.figures(1).intervals["ndcg"], leads(ours, [baseline])["ndcg"].interval
        held.append((figure[0] < 0.4 < figure[1], lead[0] < 0.1 < lead[1]))
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_no_hit_among_few_users_leaves_room_for_some():
    system = Answers("ours", False, 0, gains=[(0.0, user, False) for user in range(20)])
    assert system.figures(1).intervals["hit_rate"] == pytest.approx((0, 0.161), abs=0.001)


def test_the_order_of_the_items_numbers_tells_a_baseline_nothing():
    log = log_of([(0, item, 1) for item in range(500)])
    training, test = log.take(slice(1)), log.take(slice(1, 2))
    dataset = dataset_of(log, "implicit")._replace(catalog=dict.fromkeys(range(500), ItemDetails("Hotel")))
    assert given_protocol(dataset, training, test, [SimilarContent()]).figures["similar content"].ndcg == 0
