import json
import signal
import subprocess
from dataclasses import replace

import httpx

from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.redis_server import RedisServer
from tests.support.waiting import wait_until


def test_up_starts_its_own_servers_and_other_commands_find_them(run_cli, tmp_path, kafka_servers):
    up = run_cli.start("up", "--port", 0, "--json")
    url = json.loads(up.stdout.readline())["url"]
    (tmp_path / "ratings.csv").write_text("user,item,rating\nann,heat,5\nbob,heat,4\nbob,ronin,5\n")
    run_cli("publish", "ratings.csv")

    def anns_list():
        answer = httpx.get(f"{url}/v1/users/ann/recommendations", trust_env=False, timeout=60).json()
        return [item["item"] for item in answer["items"]]

    wait_until(lambda: anns_list() == ["ronin"], 120, 0.2)
    up.send_signal(signal.SIGTERM)
    assert up.wait(60) == 0
    folder = tmp_path / "data-dir"
    assert not RedisServer(folder / "redis").running and not KafkaServer(folder / "kafka").running
    assert run_cli.json("recommend", "ann")["items"][0]["item"] == "ronin"


def test_up_ends_with_the_error_of_a_role_that_fails(run_cli, kafka_settings, tmp_path):
    (tmp_path / "ratings.csv").write_text("user,item,rating\nann,heat,5\n")
    run_cli("load", "ratings.csv", "--no-retrain", settings=kafka_settings)
    otherwise = replace(kafka_settings, feedback="implicit", port=0)
    up = run_cli.start("up", settings=otherwise, stderr=subprocess.PIPE)
    error = up.communicate(timeout=120)[1]
    assert up.returncode != 0 and "feedback" in error and "Traceback" not in error
