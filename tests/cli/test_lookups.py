import subprocess
import sys

import pytest

from stream_lfm import Recommender
from tests.support.cinema import cinema, outline, rate

FAN = "crime-fan-0"


@pytest.fixture
def lfm(settings):
    with Recommender(settings) as recommender:
        recommender.ingest([*cinema(), rate("crime-fan-1", "a,b")])
        recommender.set_item("a,b", title="[bold]\x1b[2J")
        yield recommender


def test_json_is_what_python_answers(lfm, settings, run_cli):
    calls = {
        f"recommend {FAN} -n 3 --offset 1 --tag crime,space --deny crime-1 --include-seen --reasons 1": (
            lfm.recommend(
                FAN, 3, offset=1, tags=["crime", "space"], deny="crime-1", include_seen=True, reasons=1
            )
        ),
        f"recommend {FAN} --window 30d --peers 3": lfm.recommend(FAN, window="30d", peers=3),
        f'recommend {FAN} x --allow "a,b",space-1 --allow space-2': (
            lfm.recommend_many([FAN, "x"], allow=["a,b", "space-1", "space-2"])
        ),
        "recommend --context space-1=2,crime-1 --order predicted-rating": (
            lfm.recommend(context={"space-1": 2, "crime-1": None}, order="predicted_rating")
        ),
        f"again {FAN} --where year<1990 --where region=de --boost studio=acme:3 --pin a --diversity .5": (
            lfm.again(FAN, where=["year<1990", "region=de"], boost={"studio=acme": 3}, pin="a", diversity=0.5)
        ),
        "audience crime-1 --include-seen": lfm.audience("crime-1", include_seen=True),
        "item crime-1": lfm.item("crime-1"),
        f"explain {FAN} crime-1 -n 2": lfm.explain(FAN, "crime-1", 2),
        f"similar crime-1 space-1 --user {FAN}": lfm.similar(["crime-1", "space-1"], user=FAN),
        f"similar-users {FAN}": lfm.similar_users(FAN),
        "trending --all-time --exclude-tags classic": lfm.trending(all_time=True, exclude_tags="classic"),
        "mutual --window 30d -n 2": lfm.mutual("30d", 2),
        f"history {FAN} --all-tags crime,classic": lfm.history(FAN, all_tags=["crime", "classic"]),
    }
    for call, expected in calls.items():
        assert outline(run_cli.json(*call.split(), settings=settings)) == outline(expected), call
    assert run_cli.json("predict", FAN, "crime-1", settings=settings)["predicted_rating"] == pytest.approx(
        lfm.predict(FAN, "crime-1")
    )


def test_tables(lfm, settings, run_cli):
    for call, expected in {
        "recommend stranger -n 100": r"[bold]\x1b[2J",
        f"recommend {FAN} --window 1h": "crime-fan-1",
        f"predict {FAN} crime-1": f"{lfm.predict(FAN, 'crime-1'):.3f}",
        f"explain {FAN} crime-1": "(trending)",
        f"similar-users {FAN}": lfm.similar_users(FAN)[0].user,
        "mutual --window 30d": "20 of 75 active users",
        f"history {FAN}": "2023-11-",
    }.items():
        assert expected in run_cli(*call.split(), settings=settings).stdout


def test_wrong_calls_and_an_empty_store(settings, run_cli):
    assert "give a USER" in run_cli("recommend", settings=settings, code=2).stderr
    assert "n must be" in run_cli("trending", "-n", 0, settings=settings, code=2).stderr
    assert "finite number" in run_cli("recommend", "--context", "a=high", settings=settings, code=2).stderr
    told = run_cli("recommend", "u", settings=settings).stderr
    assert "no model has been trained" in told
    assert f"Nothing is stored in namespace {settings.namespace!r}" in told


def test_a_lookup_imports_nothing_that_only_writers_need():
    code = "import sys, stream_lfm.recommender; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"pyarrow", "pandas", "kafka", "scipy.sparse", "stream_lfm.update"} & {*loaded}
