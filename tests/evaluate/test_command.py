import re

import pytest

from tests.support.tastes import SECOND, grouped_log


def write(path, log):
    rows = (f"u{u},i{i},{r:g},{t // SECOND}\n" for u, i, r, t in zip(*log, strict=True))
    path.write_text("user,item,rating,timestamp\n" + "".join(rows))
    return path


def test_the_stream_protocol_with_a_report(run_cli, tmp_path):
    file = write(tmp_path / "<b>$x.csv", grouped_log())
    document = run_cli.json("evaluate", file, "--report", "report.html", "--iterations", "4")
    assert (document["protocol"], document["cases"]["tested"], len(document["history"])) == ("stream", 400, 8)
    systems = {system["name"]: system for system in document["systems"]}
    assert len(systems) == 7
    assert systems["popularity"]["rmse"] is None
    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg") == 4
    assert f"{systems['stream-lfm']['rmse']:.4f}" in page
    assert "&lt;b&gt;$x.csv" in page
    assert not re.search(r"<script|src=|href=|url\(|\bnan\b", page)


def test_given_files_as_implicit_feedback(run_cli, tmp_path):
    log = grouped_log()
    training, test = (
        write(tmp_path / "a.csv", log.take(slice(3_000))),
        write(tmp_path / "b.csv", log.take(slice(3_000, None))),
    )
    shown = run_cli("evaluate", training, "--test", test, "--feedback", "implicit").stdout
    assert "3,000 trained on, 1,000 tested" in shown
    assert "nDCG@10" in shown and "RMSE" not in shown


@pytest.mark.parametrize("split", ["stream", "random"])
def test_two_ratings_on_standard_input_are_enough(run_cli, tmp_path, split):
    run_cli("evaluate", "-", "--split", split, "--report", "r.html", input="user,item,rating\na,x,5\nb,y,1\n")
    assert "1 trained on, 1 tested" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "random", "--test", "a.csv"], "not both"),
        (["--report", "a.csv"], "would overwrite"),
        (["--report", "missing/r.html"], "no folder"),
    ],
)
def test_wrong_calls(run_cli, arguments, message):
    assert message in run_cli("evaluate", "a.csv", *arguments, code=2).stderr
