import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from stream_lfm.local.programs import KAFKA_VERSION
from tests.deploy import files
from tests.support.servers import missing

# For each alert: series, one sample a minute, that must make it fire, and series that must not.
ALERT_CASES = {
    "ProcessDown": ({"up": "0x400"}, {"up": "1x400"}),
    "ProcessMissing": ({"up": "1x375 stale"}, {"up": "1x400"}),
    "NotScraped": ({"up": "1x400"}, {"redis_up": "1x400"}),
    "RedisDown": ({"redis_up": "0x400"}, {"redis_up": "1x400"}),
    "KafkaDown": ({"kafka_up": "0x400"}, {"kafka_up": "1x400"}),
    "NoConsumer": ({"consumers": "0x400"}, {"consumers": "2x400"}),
    "ConsumerWaiting": ({"consumer_ready": "0x400"}, {"consumer_ready": "1x400"}),
    "Lagging": ({"lag_seconds": "90x400"}, {"lag_seconds": "1x400"}),
    "NearRetention": (
        {"retention_headroom_seconds": "600x400", "lag_seconds": "900x400"},
        {"retention_headroom_seconds": "600x400", "lag_seconds": "0x400"},
    ),
    "ManyRejects": (
        {'rejects_total{reason="a"}': "0+50x400", "events_total": "0+1000x400"},
        {'rejects_total{reason="a"}': "0+1x400", "events_total": "0+1000x400"},
    ),
    "RetrainOverdue": (
        {"generation_age_seconds": "0+60x400", "events_since_retrain": "5x400"},
        {"generation_age_seconds": "0+60x400", "events_since_retrain": "0x400"},
    ),
    "RetrainRefused": ({"retrain_refused": "1x400"}, {"retrain_refused": "0x400"}),
    "ListsWorse": (
        {"live_lists_total": "0+100x400", "live_hits_total": "0+20x299 6000+5x100"},
        {"live_lists_total": "0+100x400", "live_hits_total": "0+20x299 6000+18x100"},
    ),
    "HttpErrors": (
        {'http_requests_total{status="503"}': "0+5x400", 'http_requests_total{status="200"}': "0+99x400"},
        {'http_requests_total{status="404"}': "0+5x400", 'http_requests_total{status="200"}': "0+99x400"},
    ),
    "SlowRequests": (
        {
            'http_request_seconds_bucket{le="0.5"}': "0+9x400",
            'http_request_seconds_bucket{le="+Inf"}': "0+9x400",
        },
        {
            'http_request_seconds_bucket{le="0.1"}': "0+9x400",
            'http_request_seconds_bucket{le="+Inf"}': "0+9x400",
        },
    ),
}


def promtool(*arguments):
    program = shutil.which("promtool") or missing("promtool, part of Prometheus, is not on PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_compose_is_pinned_health_checked_and_on_loopback():
    services = files.compose_services()
    assert services["kafka"]["image"].endswith(KAFKA_VERSION)
    assert "ports" not in services["consumer"], "a published port would stop it from scaling"
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert "healthcheck" in service
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        mounts = [mount["source"] for mount in service.get("volumes", []) if mount["type"] == "bind"]
        assert all(Path(source).exists() for source in mounts)


@pytest.mark.parametrize("name", files.SECRETS)
def test_compose_has_no_default_secret(name):
    done = files.compose_config({**files.SECRETS, name: ""})
    assert done.returncode and name in done.stderr


def test_the_image_is_built_from_files_that_exist_and_are_not_ignored():
    dockerfile = (files.DEPLOY / "Dockerfile").read_text()
    kept = re.findall(r"^!(.+)", (files.DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE)).split()
    assert sorted(copied) == sorted(kept) and all((files.ROOT / name).exists() for name in copied)
    assert re.search(r"^USER [1-9]\d*", dockerfile, re.MULTILINE), "runAsNonRoot needs a numeric user"


def test_kubernetes_pods_are_confined_and_probed():
    pods = files.kubernetes_pods()
    assert set(pods) == {"api", "consumer", "retrain"}
    for name, pod in pods.items():
        [container] = pod["spec"]["containers"]
        assert container["image"] == f"stream-lfm:{version('stream-lfm')}"
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]
        assert name == "retrain" or {"livenessProbe", "readinessProbe"} <= set(container)


def test_the_kubernetes_service_selects_only_the_api():
    [selector] = [
        item["spec"]["selector"] for item in files.kubernetes_objects() if item["kind"] == "Service"
    ]
    pods = files.kubernetes_pods()
    assert [name for name in pods if selector.items() <= pods[name]["metadata"]["labels"].items()] == ["api"]


def test_prometheus_accepts_its_configuration():
    promtool("check", "config", "--syntax-only", files.DEPLOY / "prometheus" / "prometheus.yml")


def test_prometheus_accepts_the_dashboards_queries(tmp_path):
    rules = [{"record": f"query{at}", "expr": query} for at, query in enumerate(files.dashboard_queries())]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


@pytest.mark.parametrize("alert", [rule["alert"] for rule in files.alert_rules()])
def test_each_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    def scenario(series, fires):
        firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        expected = [{"labels": "{}", "value": fires}]
        return {
            "interval": "1m",
            "input_series": [{"series": selector(name), "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "390m", "exp_samples": expected}],
        }

    def selector(name):
        return 'up{job="stream-lfm"}' if name == "up" else f"stream_lfm_{name}"

    bad, good = ALERT_CASES[alert.removeprefix("StreamLfm")]
    rules = str(files.DEPLOY / "prometheus" / "alerts.yml")
    (tmp_path / "test.yml").write_text(
        yaml.dump({"rule_files": [rules], "tests": [scenario(bad, 1), scenario(good, 0)]})
    )
    promtool("test", "rules", tmp_path / "test.yml")
