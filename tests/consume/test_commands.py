"""consume, publish, rejects and accept-gap, as users call them."""

import csv
import json
import signal
import subprocess
import threading
from dataclasses import replace

import pytest

from stream_lfm.consume.rejects import replay_rejects
from stream_lfm.kafka.publisher import Publisher
from stream_lfm.local.address import free_port
from stream_lfm.maintain.contents import factor_rows
from stream_lfm.store.layout import Side
from stream_lfm.store.store import Store
from tests.support import kafka
from tests.support.consuming import clicks, drain, group_of, once_each, rating, stored
from tests.support.waiting import wait_until


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("user", "item", "rating", "timestamp"), *rows])
    return path


def read_csv(path):
    with path.open(newline="") as file:
        return [(u, i, float(r), float(t)) for u, i, r, t in list(csv.reader(file))[1:]]


def rows_by_id(settings):
    with Store.open(settings) as store:
        (generation,) = store.generations.recent()
        return {
            (side, name): row.tobytes()
            for side in Side
            for names, rows in factor_rows(store, generation, side)
            for name, row in zip(names, rows, strict=True)
        }


def test_load_most_publish_the_rest_and_drain(kafka_settings, run_cli, real_data, tmp_path):
    ratings = sorted(read_csv(real_data / "ml-latest-small" / "ratings.csv"), key=lambda row: row[3])
    cut = len(ratings) * 9 // 10
    run_cli("load", write_csv(tmp_path / "history.csv", ratings[:cut]), settings=kafka_settings)
    before = rows_by_id(kafka_settings)

    rest = write_csv(tmp_path / "rest.csv", ratings[cut:])
    assert run_cli.json("publish", rest, settings=kafka_settings)["published"] == len(ratings) - cut
    assert run_cli.json("status", settings=kafka_settings)["lag"] == len(ratings) - cut
    done = run_cli.json("consume", "--drain", settings=kafka_settings)

    assert done == {"applied": len(ratings) - cut, "rejected": 0}
    assert run_cli.json("status", settings=kafka_settings)["lag"] == 0
    run_cli("export", "out.csv", settings=kafka_settings)
    assert sorted(read_csv(tmp_path / "out.csv")) == sorted(ratings)
    after = rows_by_id(kafka_settings)
    touched = {key for user, item, *_ in ratings[cut:] for key in ((Side.USER, user), (Side.ITEM, item))}
    assert {key for key, row in after.items() if row != before.get(key)} == touched


def test_publish_reads_standard_input_and_a_catalogue(kafka_settings, run_cli, tmp_path):
    (tmp_path / "items.csv").write_text("item,title\n007,Skyfall\n")
    text = "user,item,rating\nann,007,4\nbob,007,oops\nann,007,5\n"
    done = run_cli.json("publish", "-", "--items", "items.csv", input=text, settings=kafka_settings)
    assert (done["published"], done["items"], done["rejected"]) == (2, 1, 1)
    assert drain(kafka_settings).applied == 3
    assert stored(kafka_settings) == {("ann", "007"): 5}


def test_mistakes_are_named(kafka_settings, run_cli, tmp_path):
    path = write_csv(tmp_path / "r.csv", [("a", "b", 1, 1)])
    down = replace(kafka_settings, kafka_servers=f"127.0.0.1:{free_port()}")
    assert "unavailable" in run_cli("publish", path, settings=down, code=1).stderr
    kafka.create_topic(kafka_settings, cleanup_policy="compact")
    assert "compacted" in run_cli("publish", path, settings=kafka_settings, code=1).stderr
    assert "--rate" in run_cli("publish", path, "--rate", "0", settings=kafka_settings, code=2).stderr
    assert "--start-at" in run_cli("consume", "--start-at", "noon", settings=kafka_settings, code=2).stderr


def test_start_at_takes_a_date(counting, run_cli):
    kafka.create_topic(counting)
    kafka.produce(counting, [rating("a", n, timestamp=1_700_000_000 + n) for n in range(-2, 3)])
    done = run_cli.json("consume", "--drain", "--start-at", "2023-11-14T23:13:20+01:00", settings=counting)
    assert done == {"applied": 3, "rejected": 0, "before_start": 2}


def test_workers_killed_and_stopped_under_load_count_each_event_once(counting, run_cli):
    settings = replace(counting, kafka_session_timeout=600)  # no dead worker ever times out
    sent, enough = [], threading.Event()

    def feed():
        with Publisher(settings) as publisher:
            while not enough.wait(0.01):
                sent.extend(events := clicks(len(sent), len(sent) + 5))
                publisher.send([e["item"].encode() for e in events], list(map(kafka.as_bytes, events)))

    def make_progress():
        with Store.open(settings) as store:
            target = len(sent) + 200
            wait_until(lambda: store.totals().events > target, seconds=120)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
            worker = run_cli.start("consume", "--json", settings=settings, stderr=subprocess.DEVNULL)
            make_progress()
            worker.send_signal(number)
            code = worker.wait(60)
    finally:
        enough.set()
        feeder.join()
    assert code == 0 and json.load(worker.stdout)["applied"] > 0
    drain(settings)
    assert stored(settings) == once_each(sent)
    run_cli("check", settings=settings)


def test_a_frozen_worker_loses_its_partitions_and_wakes_harmlessly(counting, run_cli):
    settings = replace(counting, kafka_session_timeout=2)
    kafka.create_topic(settings, partitions=2)
    group, sent = group_of(settings), []
    frozen, _ = [run_cli.start("consume", settings=settings, stderr=subprocess.DEVNULL) for _ in range(2)]

    def settles_with(count):
        def settled():
            described = admin.describe_groups([group])[group]
            return described["group_state"] == "Stable" and len(described["members"]) == count

        wait_until(settled, every=0.2)
        for partition in range(2):
            sent.extend(events := clicks(len(sent), len(sent) + 50))
            kafka.produce(settings, events, partition=partition)

    with kafka.admin(settings) as admin:
        wait_until(lambda: group in [listed["group_id"] for listed in admin.list_groups()], every=0.2)
        settles_with(2)
        frozen.send_signal(signal.SIGSTOP)
        settles_with(1)
        wait_until(lambda: stored(settings) == once_each(sent))
        frozen.send_signal(signal.SIGCONT)
        settles_with(2)
        wait_until(lambda: len(stored(settings)) == len(sent))
    assert stored(settings) == once_each(sent)


def test_a_gap_stops_consume_until_it_is_accepted(counting, run_cli):
    kafka.create_topic(counting)
    drain(counting)
    kafka.produce(counting, clicks(0, 5))
    kafka.delete_records(counting, before=2)
    message = run_cli("consume", "--drain", settings=counting, code=1).stderr
    assert "offsets 0 to 1" in message and "stream-lfm accept-gap" in message
    assert "retention" in run_cli("accept-gap", settings=counting).stdout
    assert run_cli.json("accept-gap", settings=counting) == {"accepted": []}
    assert drain(counting).applied == 3


class TestRejects:
    @pytest.fixture
    def strict(self, counting):
        settings = replace(counting, rating_max=5)
        kafka.create_topic(settings)
        kafka.produce(settings, [rating("a", "x"), rating("a", "y", 9), b"\x1b[2J\xff", rating("a", "y", 9)])
        assert drain(settings).rejected == 3
        return settings

    def test_list_and_export(self, strict, run_cli, tmp_path):
        table = run_cli("rejects", settings=strict).stdout
        assert strict.topic in table and "\x1b" not in table
        listed = run_cli.json("rejects", "--kind", "out_of_scale", "-n", "1", settings=strict)
        assert (listed["kept"], [(r["partition"], r["offset"]) for r in listed["rejects"]]) == (2, [(0, 3)])
        assert run_cli.json("rejects", "--export", "out.jsonl", settings=strict) == {"exported": 3}
        lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
        assert json.loads(lines[0]["raw"]) == rating("a", "y", 9)
        assert lines[1]["raw_base64"] == "G1sySv8="

    def test_a_replay_takes_what_the_new_settings_accept(self, strict, counting, run_cli):
        assert run_cli.json("rejects", "--replay", settings=strict)["still_rejected"] == 3
        done = run_cli.json("rejects", "--replay", settings=counting)
        assert done == {"applied": 2, "ignored": 0, "still_rejected": 1}
        assert stored(counting) == {("a", "x"): 1, ("a", "y"): 18}
        assert run_cli.json("rejects", settings=counting)["kept"] == 1

    def test_a_repeated_replay_counts_once(self, strict, counting):
        with Store.open(counting) as store:
            rejects = store.rejects.read()
            assert [replay_rejects(store, counting, rejects).applied for _ in range(2)] == [2, 0]
        assert stored(counting)["a", "y"] == 18
