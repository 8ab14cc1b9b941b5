"""Files that could be misread: each is read rightly, or refused with a hint that works when followed."""

import re
import shlex
import subprocess

import pytest

from stream_lfm.errors import InputError
from stream_lfm.settings.loading import load_settings
from tests.files.reading import NOW, opened, read, saved
from tests.support.batches import rows_of

T = 1_700_000_000
US = T * 10**6


def hints(message):
    """Each flag that a message suggests, as keywords."""
    found = re.findall(r"--(?:item-)?([a-z-]+)(?:[= ]('[^']*'|\S*[=,]\S*[^\s,.]|\S*=))?", message)
    options = [(name.replace("-", "_"), shlex.split(value)[0] if value else True) for name, value in found]
    return [{"header": False} if name == "no_header" else {name: value} for name, value in options]


def follow(path, feedback, cause, choice=0, **more):
    with pytest.raises(InputError, match=cause) as refusal:
        opened(path, feedback, **more)
    options = hints(str(refusal.value))[choice]
    return opened(
        path, feedback, load_settings(event_types=options.pop("event_types", None)), **options, **more
    )


def rows(file):
    with file:
        return [row for batch in file.batches(NOW) for row in rows_of(batch)]


@pytest.mark.parametrize(
    ("content", "feedback", "first"),
    [
        (",0,1,2\n0,71,815,3\n1,64,920,3\n", "ratings", ("71", "815", 3, NOW)),
        (f"0,1,2,3\n71,815,3,{T}\n64,920,3,{T}\n", "ratings", ("71", "815", 3, US)),
        ('"","V1","V2","V3"\n"1",71,815,3\n', "ratings", ("71", "815", 3, NOW)),
        ("0,1,2\n0,5,3\n1,5,4\n", "ratings", ("0", "1", 2, NOW)),
        (f"user_id,item_id,click_timestamp\n1,10,{T}000\n", "implicit", ("1", "10", 1, US)),
        ("user,item,viewedAt\n1,10,2023-11-14T22:13:20Z\n", "implicit", ("1", "10", 1, US)),
        ("user,item,release_date,upload_date\n1,10,1995-01-01,2020-01-01\n", "implicit", ("1", "10", 1, NOW)),
        (
            f"user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t10\t4\t{T}\n",
            "ratings",
            ("1", "10", 4, US),
        ),
        (
            f"USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE\n1,10,{T},RATING,9\n",
            "ratings",
            ("1", "10", 9, US),
        ),
        ("customer,sku,Lineitem quantity,Id\na,m,2,6600000000001\n", "implicit", ("a", "m", 2, NOW)),
        ("user,item,type,quantity\na,m,return,-2\n", "implicit", ("a", "m", -2, NOW)),
        ("user,item,rating,timestamp\na,m,4,20231114221320\n", "ratings", ("a", "m", 4, US)),
    ],
)
def test_read_without_a_question(tmp_path, content, feedback, first):
    good, bad = read(saved(tmp_path, content), feedback)
    assert (good[0], bad) == (first, [])


@pytest.mark.parametrize(
    ("content", "feedback", "cause", "choice", "first"),
    [
        (
            "1,2023-11-14T22:13:20Z,310,0\n2,2023-11-14T22:13:21Z,311,0\n",
            "implicit",
            "holds dates",
            0,
            ("1", "310", 1, US),
        ),
        ("2023-11-14 22:13:20,ann,tea,4\n", "ratings", "holds dates", 0, ("ann", "tea", 4, US)),
        ("0,71,815,3\n1,64,920,3\n", "ratings", "above 100", 0, ("71", "815", 3, NOW)),
        (f"0,71,15,3,{T}\n1,64,20,3,{T}\n", "ratings", "counts the rows", 0, ("71", "15", 3, US)),
        ("7,71,5,3\n9,64,2,3\n", "ratings", "1970", 0, ("7", "71", 5, NOW)),
        ("0,71,815\n1,64,920\n", "implicit", "above 100", 0, ("71", "815", 1, NOW)),
        ("a,b,815\nc,d,920\n", "ratings", "above 100", 0, ("a", "b", 815, NOW)),
        ("0,1,2\n71,815,3\n", "ratings", "numbers of the columns", 0, ("71", "815", 3, NOW)),
        ("0,1,2\n71,815,3\n", "ratings", "numbers of the columns", 1, ("0", "1", 2, NOW)),
        ("User_ID\tGame_ID\tHours\n1\t1\t273.0\n", "implicit", "weights", 0, ("1", "1", 273, NOW)),
        ("User_ID\tGame_ID\tHours\n1\t1\t273.0\n", "implicit", "weights", 1, ("1", "1", 1, NOW)),
        ("user,item,watch_time\n1,1,12\n", "implicit", "weights", 0, ("1", "1", 12, NOW)),
        (f"user,item,paid_date\n1,1,{T}\n", "implicit", "times", 0, ("1", "1", 1, US)),
        (f"1,22,2520377,pv,{T}\n", "implicit", "above 100", 0, ("1", "22", 1, US)),
        ("0\t2023-11-14T22:13:20Z\t30.23\t-97.79\t228\n", "implicit", "holds dates", 0, ("0", "228", 1, US)),
        ("user,item,listen count\n1,1,12\n", "implicit", "weights", 0, ("1", "1", 12, NOW)),
        ("user,item,rating,seen\n1,1,4,2023-11-14 22:13:20\n", "ratings", "times", 0, ("1", "1", 4, US)),
        (f"1,1,4,x,{T}\n", "ratings", "times", 0, ("1", "1", 4, US)),
        ("user,item,rating,action\n1,1,4,delete\n", "ratings", "'delete'", 0, ("1", "1", 0, NOW)),
        ("user,Heat,Up,Cars\nann,,3,\nbob,4,,1\n", "ratings", "no item column", 0, ("ann", "Up", 3, NOW)),
        (";Heat;Up;Cars\nann;;3;NA\nbob;4;;1\n", "ratings", "no user or item", 0, ("ann", "Up", 3, NOW)),
    ],
)
def test_a_hint_works_when_followed(tmp_path, content, feedback, cause, choice, first):
    assert rows(follow(saved(tmp_path, content), feedback, cause, choice))[0] == first


def test_a_removal_is_asked_about(tmp_path):
    path = saved(tmp_path, "event_type,product_id,user_id\n" + "view,5,1\n" * 400 + "remove_from_cart,5,1\n")
    with pytest.raises(InputError, match=r"--event-types 'view=1,remove_from_cart=-1,\*=1'"):
        opened(path, "implicit")
    with follow(path, "implicit", "remove_from_cart") as file:
        assert file.whole().type_names == ["view", "remove_from_cart"]
    with follow(path, "implicit", "remove_from_cart", choice=1) as file:
        assert file.whole().type_names == []


def test_two_users_in_many_rows_are_doubted(tmp_path):
    path = saved(tmp_path, "".join(f"{n % 2},{n},3\n" for n in range(10_000)))
    assert len(rows(follow(path, "ratings", "only 2 different values"))) == 10_000


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_blocks_under_item_lines(tmp_path, feedback):
    path = saved(tmp_path, "1:\n501,3,2005-09-06\n2:\n504,5,2005-03-04\n")
    with pytest.raises(InputError, match="awk") as refusal:
        opened(path, feedback)
    command = shlex.split(re.search("awk.*(?= FILE)", str(refusal.value))[0])
    flat = subprocess.run([*command, path], capture_output=True, check=True).stdout
    assert [row[:3] for row in read(saved(tmp_path, flat), feedback)[0]] == [("501", "1", 3), ("504", "2", 5)]


@pytest.mark.parametrize("copies", [1, 400])
def test_a_number_among_dates_is_a_bad_row(tmp_path, copies):
    cells = ["29-01-2021 07:01", "12-03-2021 05:03", ""] * copies + ["81"]
    good, bad = read(
        saved(tmp_path, "user,item,time_stamp\n" + "".join(f"u,i,{c}\n" for c in cells)), "implicit"
    )
    assert (len(good), bad) == (3 * copies, [f"line {3 * copies + 2}: timestamp 81 is a number among dates"])


def test_a_catalogue_without_names(tmp_path):
    years = saved(tmp_path, "1,2003,Harbour Lights\n2,1997,Night Bus\n")
    with follow(years, "ratings", "holds numbers", catalogue=True) as file:
        assert file.whole().details[0][:2] == ("Harbour Lights", None)
    with opened(
        saved(tmp_path, "1|Night Bus (1996)|14-Feb-1996||http://example.org/2|0|1\n"), catalogue=True
    ) as file:
        assert file.whole().details[0][:2] == ("Night Bus (1996)", None)
