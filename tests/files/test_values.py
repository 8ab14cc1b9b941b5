from datetime import UTC, datetime

import pytest

from stream_lfm.errors import InputError
from tests.files.reading import read, saved


def column(tmp_path, name, cells, **options):
    content = f"user;item;{name}\n" + "".join(f"u;i;{cell}\n" for cell in cells)
    rows, bad = read(saved(tmp_path, content), "implicit", **options)
    assert not bad
    return [row[2] if name == "rating" else datetime.fromtimestamp(row[3] / 1e6, UTC) for row in rows]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 13:30:00",
        "2024-01-31T15:30:00+02:00",
        "2024-01-31 13:30:00 UTC",
        "2024/1/31 13:30",
        "31/01/2024 13:30",
        "31.01.2024 13:30:00",
        "1/31/24 1:30 PM",
        "31-Jan-24 13:30",
        "January 31, 2024 at 1:30 pm",
        "Wed, 31 Jan 2024 08:30:00 -0500",
        "2024年1月31日 13:30",
        "20240131133000",
        "1706707800000000",
        "1706707800,0",
    ],
)
@pytest.mark.parametrize("count", [1, 1500])
def test_date_spellings(tmp_path, cell, count):
    assert column(tmp_path, "date", [cell] * count) == [datetime(2024, 1, 31, 13, 30, tzinfo=UTC)] * count


def test_a_long_column_of_mixed_dates(tmp_path):
    cells = ["01/02/2024 00:00:01.000001"] * 1500 + ["13/02/2024 25:00", "1700000000", "13/02/2024"]
    rows, bad = read(saved(tmp_path, "".join(f"u,i,1,{cell}\n" for cell in cells)))
    assert [row[3] for row in rows[-3:]] == [1_706_745_601_000_001, 17 * 10**14, 1_707_782_400_000_000]
    assert bad == ["line 1501: timestamp '13/02/2024 25:00' is not a date or an epoch number"]


def test_date_and_time_in_two_columns(tmp_path):
    assert column(tmp_path, "Date;Time", ["2024-01-31;13:30"]) == [datetime(2024, 1, 31, 13, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["01/02/2024"] * 2000 + ["13/02/2024"], {}),
        (["02/01/2024", "02/13/2024"], {}),
        (["01/02/2024"], {"dates": "day-first"}),
        (["02/01/2024"], {"dates": "month-first"}),
        (["45323"], {"dates": "serial"}),
        (["20240201"], {}),
    ],
)
def test_the_file_or_a_flag_settles_the_day(tmp_path, cells, options):
    assert column(tmp_path, "date", cells, **options)[0] == datetime(2024, 2, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("date", ["01/01/2024", "01/02/2024"], "'01/02/2024' on line 3 can be read in two ways.*--dates"),
        ("date", ["13/02/2024", "02/13/2024"], "line 2 and .* line 3 disagree.*--dates"),
        ("date", ["45323.5"], "--dates serial"),
        ("date", ["24-01-31"], "not a date"),
        ("rating", ["1,234", "2"], "'1,234' on line 2 can be read in two ways.*--decimal"),
    ],
)
def test_no_guessing(tmp_path, name, cells, message):
    with pytest.raises(InputError, match=message):
        column(tmp_path, name, cells)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,234", "4,5", "1.000"], {}, [1.234, 4.5, 1000]),
        (["1,234", "4.5"], {}, [1234, 4.5]),
        (["1\u00a0200,5", "1'200"], {}, [1200.5, 1200]),
        (["4,5", "3.5"], {}, [4.5, 3.5]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234", "\uff14", "\u22122", "1e1", ""], {}, [1.234, 4, -2, 10, 1]),
    ],
)
def test_numbers(tmp_path, cells, options, values):
    assert column(tmp_path, "rating", cells, **options) == values
