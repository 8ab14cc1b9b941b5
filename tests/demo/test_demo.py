import os
import signal
import subprocess
from collections import Counter

import httpx
import numpy as np
import pytest
import redis

from stream_lfm import Recommender
from stream_lfm.demo.player import Player
from stream_lfm.demo.simulation import Simulation
from stream_lfm.demo.sources import FileSource, SimulatedSource
from stream_lfm.events.event import Event
from stream_lfm.maintain.bulk_load import load_batches
from stream_lfm.quality.report import read_quality


def scratch(tmp_path):
    """Variables that put the demo's throwaway folder where the test can see it."""
    (tmp_path / "scratch").mkdir()
    return {"TMPDIR": str(tmp_path / "scratch"), "STREAM_LFM_PORT": "0"}


def test_a_newcomers_list_follows_their_ratings_through_kafka(run_cli, tmp_path, kafka_settings):
    report = run_cli.json("demo", "--seconds", 1, settings=kafka_settings, env=scratch(tmp_path))
    assert report["through"] == "kafka" and report["played"] > 0
    _, _, second, *_, last = report["steps"]
    for step, least in (second, 4), (last, 2):
        genres = Counter(item["tags"][0] for item in step["recommendations"])
        assert genres[step["rated"]["tags"][0]] >= least
    assert second["rated"]["tags"] != last["rated"]["tags"]
    assert not list((tmp_path / "scratch").iterdir())
    configured = redis.Redis.from_url(kafka_settings.redis_url)
    assert not configured.keys(f"*{kafka_settings.namespace}*")


def test_without_a_broker_it_says_so_and_plays_a_file_directly_until_ctrl_c(run_cli, tmp_path):
    rows = [f"u{n % 41},i{n * n % 23},{1 + n % 5},{1_600_000_000 - n}" for n in range(500)]
    (tmp_path / "ratings.csv").write_text("\n".join(["user,item,rating,timestamp", *rows]))
    (tmp_path / "items.csv").write_text("\n".join(["item,title", *(f"i{n},[b]Title {n}" for n in range(23))]))
    no_broker = {**scratch(tmp_path), "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").write_text('#!/bin/sh\n[ "$1" = --version ] && echo openjdk 21')
    (tmp_path / "bin" / "java").chmod(0o755)
    arguments = ["demo", "--data", "ratings.csv", "--items", "items.csv", "--seconds", "1h"]
    demo = run_cli.start(*arguments, env=no_broker, stderr=subprocess.STDOUT)
    said = ""
    while "Dashboard: " not in said:
        said += (line := demo.stdout.readline())
        assert line, said
    assert said.count("No Kafka") == 1 and "[b]Title" in said
    history = line.split()[-1] + "/v1/users/newcomer/recommendations"
    assert httpx.get(history, trust_env=False, timeout=60).json()["source"] == "personal"
    [pid_file] = (tmp_path / "scratch").glob("*/redis/pid")
    pid = int(pid_file.read_text())

    demo.send_signal(signal.SIGINT)
    assert "direct" in demo.stdout.read() and demo.wait() == 0
    assert not list((tmp_path / "scratch").iterdir())
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_file_is_played_once_in_time_order_whatever_its_own_order():
    times = np.random.default_rng(0).permutation(100) + 1_600_000_000
    events = SimulatedSource().checked(
        [Event(user=int(t), item="i", rating=3, timestamp=int(t)) for t in times]
    )
    source = FileSource(events, "ratings")
    batches = [*source.past, *(source.next(7) for _ in range(4))]
    assert [len(batch) for batch in batches] == [80, 7, 7, 6, 0]
    assert [int(batch.user_ids[user]) for batch in batches for user in batch.user] == sorted(times)
    assert source.now() == times.max()


def test_the_invented_catalogue_is_the_same_each_time_and_has_distinct_titles():
    films = Simulation().films
    assert films == Simulation().films and len({film.title for film in films}) == len(films)


def test_the_stream_carries_impressions_under_two_labels(settings):
    source = SimulatedSource()
    with Recommender(settings) as lfm:
        lfm.store.attach(create=True)
        load_batches(lfm.store, settings, source.past)
        player = Player(source, lfm.ingest_batch, 20, lfm)
        for _ in range(150):
            player.step()
        labels = read_quality(lfm.store).labels
    assert {one.label for one in labels} == {"personal", "trending"}
    assert sum(one.impressions for one in labels) == player.played == 150
    assert sum(one.clicks for one in labels) > 0
