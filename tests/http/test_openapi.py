import subprocess
import sys
from pathlib import Path

from tests.support.http import ok

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests_get_no_5xx_and_documented_answers(api, tmp_path):
    operations = sum(map(len, ok(api.get("/openapi.json"))["paths"].values()))
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", str(api.base_url.join("/openapi.json"))),
            *("--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "15", "--seed", "1"),
            *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert f"Tested: {operations}" in done.stdout
