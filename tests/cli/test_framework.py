import json
import subprocess
import sys
from importlib.metadata import version

import click
import numpy as np
import pytest
from click.testing import CliRunner

from stream_lfm.cli.command import command
from stream_lfm.cli.main import SUMMARIES, cli
from stream_lfm.cli.output import print_fields, print_json, print_table
from stream_lfm.errors import UsageError

HEAVY_MODULES = """
import sys
from stream_lfm.cli.main import SUMMARIES, cli
for name in SUMMARIES:
    cli([name, "--help"], standalone_mode=False)
print("loaded:", *{"numpy", "numba", "pyarrow", "aiohttp", "kafka", "redis"} & set(sys.modules))
"""


@command("factors", redis=False)
@click.option("--topic", help="Its own.")
def probe(call, topic):
    call.result([call.settings.factors, call.settings.auto_retrain, topic], lambda: click.echo("for people"))


def test_every_setting_is_a_flag_and_a_commands_own_flag_wins():
    result = CliRunner().invoke(probe, ["--factors", "8", "--no-auto-retrain", "--topic", "own", "--json"])
    assert json.loads(result.stdout) == [8, False, "own"]
    assert CliRunner().invoke(probe).stdout == "for people\n"


def test_help_lists_only_the_chosen_settings():
    text = CliRunner().invoke(probe, ["--help"]).stdout
    assert "--factors N" in text and "--shards" not in text


def test_a_command_that_needs_kafka_says_how_to_get_one(tmp_path):
    needs_kafka = command(redis=False, kafka="required")(lambda call: None)
    error = CliRunner().invoke(needs_kafka, ["--data-dir", str(tmp_path)]).exception
    assert isinstance(error, UsageError) and "stream-lfm services" in str(error)


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_listed_command_has_help(name):
    result = CliRunner().invoke(cli, [name, "--help"])
    assert result.exit_code == 0 and f" {name} " in result.stdout


def test_help_imports_no_heavy_library():
    done = subprocess.run([sys.executable, "-c", HEAVY_MODULES], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "loaded:"


def test_wrong_calls_exit_2_and_name_the_mistake(run_cli):
    assert "Did you mean 'recommend'" in run_cli("recomend", code=2).stderr
    assert "--factors must be a whole number" in run_cli("services", "--factors", "x", code=2).stderr
    assert "STREAM_LFM_TOPC" in run_cli("services", env={"STREAM_LFM_TOPC": "x"}, code=2).stderr


def test_a_path_that_cannot_be_used_exits_1(run_cli, tmp_path):
    (tmp_path / "file").touch()
    assert "file/redis: Not a directory" in run_cli("services", "--data-dir", "file", code=1).stderr


def test_version(run_cli):
    assert run_cli("--version").stdout == f"stream-lfm {version('stream-lfm')}\n"


def test_shell_completion(run_cli):
    assert "_STREAM_LFM_COMPLETE" in run_cli("completion", "bash").stdout
    asked = {"_STREAM_LFM_COMPLETE": "bash_complete", "COMP_WORDS": "stream-lfm servi", "COMP_CWORD": "1"}
    assert run_cli(env=asked).stdout == "plain,services\n"


def test_users_text_is_not_markup_or_terminal_codes(capsys):
    text = "[bold]:smile: \x1b[2J\n电影"
    print_table([text, "score"], [[text, 1234.5], ["long " * 40, None]], title=text)
    print_fields({text: text})
    shown = capsys.readouterr().out
    assert shown.count("[bold]:smile: \\x1b[2J\\n电影") == 5
    assert "1,234.500" in shown and "long " * 39 in shown


def test_json_takes_numpy_values(capsys):
    print_json({"rows": np.arange(2), "score": np.float32(0.5)})
    assert json.loads(capsys.readouterr().out) == {"rows": [0, 1], "score": 0.5}


def test_an_option_before_the_command_is_shown_its_place(run_cli):
    assert "stream-lfm COMMAND --json" in run_cli("--json", "status", code=2).stderr
