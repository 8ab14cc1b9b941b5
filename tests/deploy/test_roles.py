"""Run each container's own command and environment natively. Only addresses and folders are changed."""

import re
import signal
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from kafka import KafkaProducer

from stream_lfm.local.address import HOST, free_port
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.programs import redis_program
from stream_lfm.settings.loading import PREFIX
from tests.deploy import files
from tests.support.servers import started
from tests.support.waiting import wait_until


class ComposeKafka(KafkaServer):
    """A broker with the container's properties and no others."""

    def __init__(self, folder, environment):
        super().__init__(folder)
        self._environment = environment

    def _properties(self):
        ports = {"19092": self.port, "9092": free_port(), "9093": free_port()}
        properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): re.sub(
                r"[\w.]+:(\d+)", lambda address: f"{HOST}:{ports[address[1]]}", value
            )
            for name, value in self._environment.items()
        }
        return {**properties, "log.dirs": "data"}


class Role:
    def __init__(self, run_cli, arguments, environment):
        self.port = free_port()
        for name in environment.keys() & {PREFIX + "PORT", PREFIX + "METRICS_PORT"}:
            assert environment[name] == "8000", "probes and Prometheus expect this port"
            environment = {**environment, name: str(self.port), PREFIX + "HOST": HOST}
        self.process = run_cli.start(*arguments, env=environment)

    def get(self, path, key=None):
        assert self.process.poll() is None
        try:
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            return httpx.get(f"http://{HOST}:{self.port}{path}", headers=headers, timeout=60, trust_env=False)
        except httpx.ConnectError:
            return httpx.Response(503)

    def wait_until_ready(self):
        wait_until(lambda: self.get("/readyz").is_success, 120, 0.2)
        assert self.get("/healthz").is_success

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0


@pytest.fixture
def compose(run_cli, tmp_path):
    services, redis_port = files.compose_services(), free_port()
    with ExitStack() as held:
        kafka = held.enter_context(
            started(ComposeKafka(tmp_path / "kafka", services["kafka"]["environment"]))
        )
        command = [
            redis_program(),
            *services["redis"]["command"][1:],
            "--bind",
            HOST,
            "--port",
            str(redis_port),
        ]
        redis = held.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        held.callback(redis.kill)
        next(line for line in redis.stdout if "Ready to accept" in line)

        def moved(value):
            return value.replace("redis:6379", f"{HOST}:{redis_port}").replace("kafka:19092", kafka.servers)

        roles = {
            name: Role(run_cli, service["command"], {k: moved(v) for k, v in service["environment"].items()})
            for name, service in services.items()
            if "build" in service
        }
        yield roles, kafka


@pytest.mark.timeout(600)
def test_the_compose_services_work_together_and_report_every_metric_that_is_watched(compose):
    roles, kafka = compose
    key, api = files.SECRETS["READ_API_KEY"], roles["api"]
    scraped = [roles[name] for name in ("api", "consumer", "retrainer")]
    for role in scraped:
        role.wait_until_ready()
    path = "/v1/users/viewer-1/recommendations"
    wait_until(lambda: api.get(path, key).json().get("source") == "personal", 180, 0.5)
    assert api.get(path).status_code == 401
    with KafkaProducer(bootstrap_servers=kafka.servers) as producer:
        producer.send("ratings", b"not an event").get(60)

    queries = [rule["expr"] for rule in files.alert_rules()] + files.dashboard_queries()
    unseen = set(re.findall(r"stream_lfm_\w+", " ".join(queries)))
    assert len(unseen) > 20

    def all_seen():
        for role in scraped:
            unseen.difference_update(re.findall(r"^\w+", role.get("/metrics", key).text, re.MULTILINE))
        return not unseen

    try:
        wait_until(all_seen, 60, 0.5)
    finally:
        assert not unseen
    for role in roles.values():
        role.stop()


def test_the_kubernetes_pods_work_together(run_cli, kafka_settings):
    [config] = [item["data"] for item in files.kubernetes_objects() if item["kind"] == "ConfigMap"]
    own = {
        PREFIX + name.upper(): getattr(kafka_settings, name)
        for name in ("redis_url", "kafka_servers", "topic", "namespace")
    }
    secret = {PREFIX + "API_KEY": "secret"}

    def start(name):
        [container] = files.kubernetes_pods()[name]["spec"]["containers"]
        variables = {variable["name"]: variable["value"] for variable in container.get("env", [])}
        return Role(run_cli, container["args"], config | own | secret | variables)

    api, consumer = start("api"), start("consumer")
    api.wait_until_ready()
    consumer.wait_until_ready()
    httpx.post(
        f"http://{HOST}:{api.port}/v1/events",
        json=[{"user": "ann", "item": "heat", "rating": 5}],
        headers={"Authorization": "Bearer secret"},
        trust_env=False,
    ).raise_for_status()
    wait_until(lambda: api.get("/v1/users/bob/recommendations", "secret").json()["items"], 120, 0.2)
    assert start("retrain").process.wait(120) == 0
    api.stop()
    consumer.stop()
