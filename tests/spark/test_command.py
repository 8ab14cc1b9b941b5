import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from stream_lfm.local.redis_server import RedisServer
from tests.support.cli import variables
from tests.support.direct import Direct, random_events
from tests.support.plain_merge import plain_merge
from tests.support.servers import started

needs_pyspark = pytest.mark.skipif(not find_spec("pyspark"), reason="the spark extra is not installed")

EVENTS = random_events(0, 300)
JOB = "from stream_lfm.cli.main import main\nmain()\n"


def test_a_store_with_no_ratings_is_no_failure(run_cli, settings):
    assert "nothing to train on yet" in run_cli("retrain", settings=settings).stderr
    assert run_cli.json("retrain", "--engine", "spark", settings=settings)["generation"] is None


def test_without_the_extra(settings):
    Direct(settings).ingest(*EVENTS)
    hidden = "import sys\nsys.modules['pyspark'] = None\n"
    command = [sys.executable, "-c", hidden + JOB, "retrain", "--engine", "spark"]
    done = subprocess.run(command, env=os.environ | variables(settings), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: --engine spark needs pyspark: pip install 'stream-lfm[spark]'\n"


@needs_pyspark
def test_without_java(run_cli, settings, tmp_path):
    Direct(settings).ingest(*EVENTS)
    done = run_cli(
        "retrain", "--engine", "spark", settings=settings, env={"JAVA_HOME": str(tmp_path)}, code=1
    )
    assert "Spark needs Java 17 or later, and JAVA_HOME" in done.stderr


@needs_pyspark
def test_under_spark_submit_with_no_secret_in_its_logs(spark_home, settings, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (events := tmp_path / "events").mkdir()
    properties = {
        "spark.ui.enabled": "false",
        "spark.log.level": "INFO",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": events,
    }
    command = [spark_home / "bin" / "spark-submit", "--master", "local[1]"]
    command += [word for name, value in properties.items() for word in ("--conf", f"{name}={value}")]
    command += ["job.py", "retrain", "--engine", "spark", "--iterations", "1", "--json"]
    with started(RedisServer(tmp_path / "redis")) as redis:
        direct = Direct(replace(settings, redis_url=redis.url))
        direct.ingest(*EVENTS)
        spark = {
            "SPARK_HOME": str(spark_home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }
        environment = os.environ | spark | variables(direct.settings)
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert f'"generation":{direct.store.generations.live().number}' in done.stdout
        direct.assert_sound(plain_merge(EVENTS))
    recorded = "".join(path.read_text() for path in events.rglob("events_*"))
    assert '"spark.master":"local[1]"' in recorded
    assert "SparkListenerTaskEnd" in recorded
    assert redis.password not in recorded + done.stdout + done.stderr
