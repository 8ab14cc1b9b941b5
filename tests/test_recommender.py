from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas
import pytest

from stream_lfm import Event, Recommender, StreamLfmError, recommender
from stream_lfm.errors import InputError, UsageError
from tests.support.cinema import LATER, cinema, ids, rate


@pytest.fixture
def lfm(settings):
    with Recommender(settings) as connected:
        yield connected


def ratings_of(lfm, user):
    return {rated.item: rated.rating for rated in lfm.history(user)}


def test_from_one_rating_to_a_list(settings):
    with Recommender.connect(redis_url=settings.redis_url, namespace=settings.namespace) as lfm:
        assert lfm.ingest([Event(user="u1", item="i9", rating=4.5, timestamp=1700000000)]) == 1
        lfm.retrain()
        assert lfm.predict("u1", "i2") == 4.5
        assert lfm.recommend("u1", n=10) == []
        assert [(r.item, r.predicted_rating, r.title) for r in lfm.recommend("u2")] == [("i9", 4.5, None)]


def test_a_lone_argument_is_the_address_and_a_config_file_is_a_keyword(settings, tmp_path):
    (tmp_path / "lfm.toml").write_text(f'namespace = "{settings.namespace}"')
    with Recommender.connect(settings.redis_url, config=tmp_path / "lfm.toml") as lfm:
        assert lfm.status().namespace == settings.namespace


def test_connect_names_what_is_wrong(settings):
    with pytest.raises(UsageError, match="no Redis is set"):
        Recommender.connect()
    with pytest.raises(UsageError, match="name_space"):
        Recommender.connect(redis_url=settings.redis_url, name_space="x")


def test_a_bad_event_is_named_and_nothing_is_written(lfm):
    with pytest.raises(InputError, match=r"event 1: .*rating.*1 more.*nothing was stored"):
        lfm.ingest([rate("u", "a"), {"user": "u", "item": "b"}, rate("", "c")])
    with pytest.raises(InputError, match="takes Events, dicts or a data frame"):
        lfm.ingest("ratings.csv")
    assert (lfm.store.exists, lfm.status().events) == (False, 0)


def test_numbers_work_like_their_text(lfm):
    big = 2**53 + 1
    lfm.ingest([rate(7, big), rate("007", 1), rate("a/b é 名", "x, y"), rate("7", 2, 1)])
    assert ratings_of(lfm, "7") == ratings_of(lfm, np.int64(7)) == {str(big): 5, "2": 1}
    assert ids(lfm.recommend(7, deny=np.array([1]))) == ids(lfm.recommend("7", deny="1")) == ["x, y"]
    assert lfm.predict(7, 2) == lfm.predict("7", "2")
    assert ratings_of(lfm, "a/b é 名") == {"x, y": 5}


def test_ingest_takes_a_data_frame(lfm):
    frame = pandas.DataFrame({"userId": [1, 1, 2], "movieId": ["a", "b", "a"], "rating": [4, 3.5, 2]})
    with pytest.raises(InputError, match=r"data frame: row \d: .*rating.*nothing was stored"):
        lfm.ingest(frame.assign(rating=[4, None, 2]))
    assert lfm.ingest(frame[:0]) == lfm.status().events == 0
    assert lfm.ingest(frame) == 3
    assert ratings_of(lfm, 1) == {"a": 4, "b": 3.5}


def test_a_long_ingest_keeps_its_order(lfm, monkeypatch):
    monkeypatch.setattr(recommender, "_EVENTS_PER_WRITE", 4)
    assert lfm.ingest(rate("u", number % 3, number) for number in range(10)) == 10
    assert ratings_of(lfm, "u") == {"0": 9, "1": 7, "2": 8}


def test_threads_may_ingest_and_a_resent_event_counts_once(settings):
    with Recommender(replace(settings, feedback="implicit")) as lfm, ThreadPoolExecutor(4) as pool:
        events = [Event(user="u", item="a", event_id=number // 2) for number in range(40)]
        assert sum(pool.map(lfm.ingest, events)) == 20
        assert ratings_of(lfm, "u") == {"a": 20}


def test_load_counts_a_file_once_and_reports_bad_rows(lfm, tmp_path, caplog):
    (tmp_path / "r.csv").write_text(
        f"user,item,rating,timestamp\nu,a,4,{LATER}\nv,b,5,{LATER}\nv,c,?,{LATER}\n"
    )
    (tmp_path / "i.csv").write_text("item,title\nb,Heat\n")
    assert lfm.load(tmp_path / "r.csv", items=tmp_path / "i.csv").applied == 2
    assert "line 4" in caplog.text
    assert [found.title for found in lfm.recommend("u")] == ["Heat"]
    assert lfm.load(tmp_path / "r.csv", retrain=False).applied == 0
    (tmp_path / "odd.csv").write_bytes("x,y,z\n3,é,b\n".encode("latin-1"))
    lfm.load(tmp_path / "odd.csv", columns="user=y,item=z,rating=x", encoding="latin-1", header=True)
    assert ratings_of(lfm, "é") == {"b": 3}


def test_rollback_keeps_the_ratings_that_arrived_since(lfm):
    with pytest.raises(StreamLfmError, match="no ratings to train on"):
        lfm.retrain()
    lfm.ingest(cinema())
    first, steps = lfm.status().generation, []
    assert lfm.retrain(steps.append).history == steps != []
    lfm.ingest([rate("late", "premiere")])
    assert lfm.rollback().number == first == lfm.trending().generation
    assert "premiere" in ids(lfm.trending(100))
