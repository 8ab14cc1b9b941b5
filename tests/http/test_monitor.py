import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from stream_lfm.errors import UsageError
from stream_lfm.http.monitor import monitored
from stream_lfm.local.address import free_port
from tests.support.http import client, fill, ok, refusal, scrape, served
from tests.support.kafka import produce
from tests.support.waiting import wait_until


def watch(run_cli, settings, *command):
    process = run_cli.start(*command, "--metrics-port", 0, settings=settings, stderr=subprocess.PIPE)
    return client(next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))))


def test_all_three_roles_report_and_the_manual_lists_their_metrics(run_cli, kafka_settings):
    fill(kafka_settings)
    with watch(run_cli, kafka_settings, "consume") as consumer:
        wait_until(lambda: consumer.get("/readyz").status_code == 200)
        ratings = [{"user": "Comedy-fan-1", "item": f"Horror-{item}", "rating": 5} for item in range(10)]
        produce(kafka_settings, [*ratings, {"user": "u"}], times_ms=[int(time.time() - 100) * 1000] * 11)
        wait_until(lambda: scrape(consumer)["stream_lfm_visible_delay_seconds_count"] == 11)
        consuming = wait_until(
            lambda: (found := scrape(consumer)).get("stream_lfm_lag_events") == 0 and found
        )
        assert consuming["stream_lfm_events_total"] == 10
        assert consuming["stream_lfm_rejects_total", "missing_field"] == 1
        assert consuming["stream_lfm_live_predictions_total"] == 10
        assert 0.5 < consuming["stream_lfm_live_rmse"] < 4
        assert consuming["stream_lfm_visible_delay_seconds_bucket", "60.0"] == 0
        assert consuming["stream_lfm_visible_delay_seconds_bucket", "3600.0"] >= 10

    with watch(run_cli, kafka_settings, "retrain", "--every", "1h") as retrainer:
        ok(retrainer.get("/readyz"))
        retraining = scrape(retrainer)
        assert (
            retraining["stream_lfm_retrain_seconds"] > 0
            and retraining["stream_lfm_generation_age_seconds"] > 0
        )

    with served(kafka_settings, request_timeout=30, publish_timeout=60) as api:
        ok(api.post("/v1/events", json=[{}, *ratings]))
        serving = wait_until(lambda: (found := scrape(api))["stream_lfm_topic_lag_events"] == 0 and found)

    names = {key if isinstance(key, str) else key[0] for key in (*consuming, *retraining, *serving)}
    ours = {
        re.sub("_(bucket|sum|count)$", "", name)
        for name in names
        if re.fullmatch("stream_lfm_.*(?<!_created)", name)
    }
    manual = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    assert ours - set(re.findall(r"stream_lfm_\w+", manual)) == set()


def test_readiness_names_its_reason(settings):
    problems = ["waiting for partitions"]
    with monitored(replace(settings, metrics_port=0), lambda: problems[-1]) as url, client(url) as api:
        ok(api.get("/healthz"))
        assert refusal(api.get("/readyz"), 503) == "waiting for partitions"
        problems.append(None)
        ok(api.get("/readyz"))
        refusal(api.get("/metrics", headers={"Host": "rebound.example"}), 403)


def test_redis_down_is_alive_but_not_ready(settings):
    settings = replace(settings, metrics_port=0, redis_url=f"redis://127.0.0.1:{free_port()}")
    with monitored(settings) as url, client(url) as api:
        ok(api.get("/healthz"))
        assert "Redis" in refusal(api.get("/readyz"), 503)
        assert scrape(api)["stream_lfm_redis_up"] == 0


def test_the_key_guards_metrics(settings):
    with monitored(replace(settings, metrics_port=0, api_key="key")) as url:
        with client(url) as api:
            ok(api.get("/readyz"))
            refusal(api.get("/metrics"), 401)
        with client(url, "key") as api:
            assert scrape(api)["stream_lfm_redis_up"] == 1


def test_it_is_off_by_default_and_closed_without_a_key(settings):
    with monitored(settings) as url:
        assert url is None
    with pytest.raises(UsageError, match="key"), monitored(replace(settings, metrics_port=0, host="0.0.0.0")):
        pass
