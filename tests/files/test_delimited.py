import csv
import io
import random

import pytest

from stream_lfm.errors import InputError, StreamLfmError
from stream_lfm.events.batch import ItemDetails
from stream_lfm.files import reader, text
from stream_lfm.settings.fields import FieldSettings
from tests.files.reading import NOW, opened, read, saved

HEADER = "userId,movieId,rating,timestamp\n"
BODY = "1,007,4.5,1700000000\n2,电影,3,1700000001\n12345678901234567890,8,0,1700000002\n"
CLEAN = HEADER + BODY
ROWS = [
    ("1", "007", 4.5, 1_700_000_000_000_000),
    ("2", "电影", 3, 1_700_000_001_000_000),
    ("12345678901234567890", "8", 0, 1_700_000_002_000_000),
]


def each_line(change, content=CLEAN):
    return "".join(change(line) + "\n" for line in content.splitlines())


VARIATIONS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line end": CLEAN.strip(),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "colons": BODY.replace(",", "::"),
    "spaces": BODY.replace(",", " "),
    "aligned": each_line(lambda line: "  " + line.replace(",", "   ") + " "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted and padded": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "padded": CLEAN.replace(",", " ,\u00a0"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n   \n,,,\n"),
    "title": "User and item report,,,\nExported,2024-01-01\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator below the header": HEADER + each_line(lambda line: line + ",", BODY),
    "one trailing separator": CLEAN.replace("01\n", "01,,\n"),
    "other names": "Customer-ID,ASIN,Stars (1-5),TS\n" + BODY,
    "a session column": "session_id,user,item,rating,ts\n" + each_line(lambda line: "s," + line, BODY),
    "reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "notes": "note," + HEADER + each_line(lambda line: '"a, ""b""\nc",' + line, BODY),
    "inch marks": "note," + HEADER + each_line(lambda line: '5" nail,' + line, BODY),
    "joined files": CLEAN.replace("\n2,", "\n\ufeff" + HEADER + "2,"),
    "ids as floats": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,").replace("890,", "890.0,"),
    "milliseconds": HEADER + BODY.replace("\n", "000\n"),
    "grouped digits": CLEAN.replace("1700000000", '"1,700,000,000"'),
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_read_the_same(tmp_path, name):
    path = saved(tmp_path, VARIATIONS[name])
    assert read(path) == (ROWS, [])
    with opened(path) as file, opened(saved(tmp_path, CLEAN, "clean")) as clean:
        assert sorted(file.whole().item_ids) == ["007", "8", "电影"]
        assert file.fingerprint.digest == clean.fingerprint.digest or "milli" in name


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("who,what,much,when\n" + BODY, {"columns": "user=who,item=what,rating=much,timestamp=4"}),
        ("who,what,much,when\n" + BODY, {"columns": "who,what,much,when"}),
        ("who,what,much,when\n" + BODY, {"columns": "user,item,rating,timestamp"}),
        (each_line(lambda line: "9," + line, BODY), {"columns": "-,user,item,rating,timestamp"}),
        (CLEAN.replace(",", "~"), {"separator": "~"}),
        (CLEAN.encode("gb18030"), {"encoding": "gb18030"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_flags(tmp_path, content, options):
    assert read(saved(tmp_path, content, compress=True), **options) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("just words\n", "--columns"),
        ("words\n", "--separator"),
        ("who,what,much,when\n" + BODY, "the columns are who, what, much, when. Use --columns"),
        ("c1,c2,c3\n1,2,3\n", "if line 1 is not a header, use --no-header"),
        ("user,item\na,b\n", "--feedback implicit"),
        (CLEAN.encode("gb18030"), "line 3 is not utf-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (HEADER.encode("utf-16-le"), "--encoding"),
        (CLEAN.encode() + b"1,2,3,4\n" * 50_000 + b"\xe9,2,3,4\n", "line 50005 is not utf-8"),
        (b"PK\x03\x04...", "cannot be unpacked"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\0", "cut short"),
        (CLEAN + "1,2,good,4\n" * 4, "4 of 7 rows are bad, so none was taken.\n  line 5: rating"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, content))


def test_bad_rows_by_line_and_cause(tmp_path):
    bad = [
        '"3,9,1,1700000000',
        "",
        "4,9",
        "NULL,9,1,1700000000",
        "5,9,NaN,1700000000",
        "6,1.23457E+15,1,1700000000",
    ]
    with opened(saved(tmp_path, HEADER + "\n".join(bad) + "\n" + BODY * 2)) as file:
        assert len(file.whole()) == 6
        file.bad_rows.save(tmp_path / "bad.csv")
    found = list(csv.DictReader(io.StringIO((tmp_path / "bad.csv").read_text())))
    assert [(row["line"], row["text"]) for row in found] == [(str(n), b) for n, b in enumerate(bad, 2) if b]
    for row, cause in zip(found, ["quote", "found 2", "is blank", "finite", "rounded"], strict=True):
        assert cause in row["reason"]


def test_ids_that_only_look_special_stay(tmp_path):
    rows, _ = read(saved(tmp_path, "user,item,rating\nNA,1.0,1\nbob,1.10,2\n"))
    assert [row[:2] for row in rows] == [("NA", "1.0"), ("bob", "1.10")]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("ann,tea\nbob,jam\n", [("ann", "tea", 1, NOW), ("bob", "jam", 1, NOW)]),
        ("a,b,1700000000\n", [("a", "b", 1, 1_700_000_000_000_000)]),
        ("user,song,plays\na,b,3\na,b,3\n", [("a", "b", 3, NOW)] * 2),
    ],
)
def test_implicit_files(tmp_path, content, rows):
    assert read(saved(tmp_path, content), "implicit") == (rows, [])


def test_event_types(tmp_path):
    path = saved(tmp_path, "visitorid,event,itemid\n1,view,2\n1,buy,3\n" + "1,scroll,4\n" * 5 + "1,odd,5\n")
    settings = FieldSettings(event_types={"view": "1", "buy": "5", "scroll": "ignore"})
    rows, bad = read(path, "implicit", settings)
    assert rows == [("1", "2", 1, NOW), ("1", "3", 1, NOW)]
    assert read(path, "ratings", settings)[0] == [("1", "2", 1, NOW), ("1", "3", 5, NOW)]
    assert bad == ["line 9: event type 'odd' is not listed in event_types"]


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n01,"Song, The",Crime|Drama\n2,1984,(no genres listed)\n',
        "01::Song, The::Crime|Drama\n2::1984::\n",
        "ID;Name;Category\n01;Song, The;Crime, Drama\n2;1984;\n",
        '[{"id": "01", "title": "Song, The", "tags": ["Crime", "Drama"]},'
        '{"id": 2, "title": 1984, "tags": []}]',
    ],
)
def test_catalogues(tmp_path, content):
    with opened(saved(tmp_path, content), catalogue=True) as file:
        batch = file.whole()
    assert batch.item_ids == ["01", "2"]
    assert batch.details == {0: ItemDetails("Song, The", ("Crime", "Drama")), 1: ItemDetails("1984", ())}


@pytest.mark.parametrize("seed", range(8))
def test_block_edges_change_nothing(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    content, expected, bad = io.StringIO(), [], 0
    content.write("Title\n\nuser,note,item,rating\n")
    for number in range(300):
        if rng.random() < 0.05:
            content.write(rng.choice(["x,y\n", 'x,"open,i,1\n', "x,,i,bad\n"]))
            bad += 1
        item = rng.choice(["i", "é,", 'a"b', "two\nlines"])
        csv.writer(content).writerow([number, rng.choice(["", "a\n\nb", '"']), item, 2])
        expected.append((str(number), item, 2, NOW))
    path = saved(tmp_path, content.getvalue())
    with opened(path) as file:
        digest, described = file.fingerprint.digest, [line.split(":")[0] for line in file.bad_rows.describe()]
    monkeypatch.setattr(text, "BLOCK_BYTES", rng.randrange(5, 200))
    monkeypatch.setattr(reader, "_KEPT_ROWS", 0)
    assert read(path)[0] == expected
    with opened(path) as file:
        assert (file.fingerprint.digest, len(file.bad_rows)) == (digest, bad)
        assert sorted(line.split(":")[0] for line in file.bad_rows.describe()) == sorted(described)
        spans = [batch.span for batch in file.batches()]
        assert [span.start for span in spans] == [0] + [span.end for span in spans[:-1]]


def test_damaged_files_are_read_or_refused(tmp_path):
    rng = random.Random(3)
    seeds = [
        *VARIATIONS.values(),
        '{"user":1,"item":"a","rating":2}\n' * 3,
        '[{"user":1,"item":[2],"rating":2}]',
    ]
    outcomes = set()
    for _ in range(600):
        data = list(rng.choice(seeds))
        for _ in range(rng.randrange(1, 5)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice(
                ['"', ",", "\n", "\0", " ", "{", "::", "1e999", "1/2/2020"]
            )
        try:
            outcomes.add(bool(read(saved(tmp_path, "".join(data)), rng.choice(["ratings", "implicit"]))[0]))
        except StreamLfmError:
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes
