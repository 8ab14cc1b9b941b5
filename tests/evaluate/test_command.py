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
    assert len(systems) == 9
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


def test_the_last_split_with_a_catalogue_and_repeats(run_cli, tmp_path):
    rows = (f"u{user},i{(user + step % 4) % 30}\n" for user in range(60) for step in range(5))
    (tmp_path / "a.csv").write_text("user,item\n" + "".join(rows))
    (tmp_path / "items.csv").write_text("item,title\n" + "".join(f"i{n},Thing {n % 5}\n" for n in range(33)))
    call = ("evaluate", "a.csv", "--feedback", "implicit", "--split", "last", "--items", "items.csv")
    without, counted = run_cli.json(*call), run_cli.json(*call, "--repeats")
    assert (without["cases"]["repeats"], without["cases"]["ranked"], without["items"]) == (60, 0, 33)
    assert counted["cases"]["ranked"] == 60
    systems = {system["name"]: system for system in counted["systems"]}
    assert systems["what follows"]["hit_rate"] == 1
    assert "similar content" in systems
    lead = counted["against_best_baseline"]["ndcg"]
    assert lead["difference"] == pytest.approx(
        systems["stream-lfm"]["ndcg"] - max(system["ndcg"] for system in counted["systems"][1:])
    )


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
