"""The deployment files, as their own tools read them."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.support.tools import conda_tool

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SECRETS = {
    name: f"secret-{name}" for name in ("REDIS_PASSWORD", "API_KEY", "READ_API_KEY", "GRAFANA_PASSWORD")
}


def compose_config(secrets=SECRETS):
    program = conda_tool("docker-compose", "docker-compose=5.5")
    command = [program, "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=secrets, capture_output=True, text=True)


def compose_services():
    done = compose_config()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def kubernetes_objects():
    command = [conda_tool("kustomize", "kustomize=5.8"), "build", DEPLOY / "kubernetes"]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


def kubernetes_pods():
    """Pod templates by the name of their one container."""
    specs = [item.get("spec", {}) for item in kubernetes_objects()]
    specs = [spec.get("jobTemplate", {"spec": spec})["spec"] for spec in specs]
    return {
        spec["template"]["spec"]["containers"][0]["name"]: spec["template"]
        for spec in specs
        if "template" in spec
    }


def alert_rules():
    return yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]


def dashboard_queries():
    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    queries = [target["expr"] for target in targets + dashboard["annotations"]["list"]]
    return [query.replace("$__rate_interval", "1m").replace("$job", "stream-lfm") for query in queries]
