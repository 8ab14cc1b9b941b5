import re
from datetime import timedelta

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings
from stream_lfm.settings.durations import format_duration, parse_duration
from stream_lfm.settings.loading import FIELDS, TYPES, load_settings
from stream_lfm.settings.option import option
from stream_lfm.settings.values import checked_value


def toml(tmp_path, text):
    path = tmp_path / "settings.toml"
    path.write_text(text)
    return path


def test_keyword_beats_variable_beats_file_beats_default(tmp_path, monkeypatch):
    config = toml(tmp_path, 'topic = "file"\nnamespace = "file"\nredis-url = "redis://file"')
    monkeypatch.setenv("STREAM_LFM_TOPIC", "variable")
    monkeypatch.setenv("STREAM_LFM_NAMESPACE", "variable")
    monkeypatch.setenv("STREAM_LFM_REDIS_URL", "")
    settings = load_settings(config, topic="keyword", namespace=None)
    assert settings == Settings(topic="keyword", namespace="variable", redis_url="redis://file")


def test_the_file_can_be_named_by_a_variable_and_start_with_a_byte_order_mark(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_LFM_CONFIG", str(toml(tmp_path, "\ufefffactors = 8")))
    assert load_settings().factors == 8


def test_unknown_names_are_errors_with_a_hint(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="unknown setting factor; did you mean factors"):
        load_settings(factor=3)
    with pytest.raises(UsageError, match=r"topik in .*settings\.toml; did you mean topic"):
        load_settings(toml(tmp_path, 'topik = "x"'))
    with pytest.raises(UsageError, match=r"not under a \[section\]"):
        load_settings(toml(tmp_path, '[kafka]\nservers = "x"'))
    monkeypatch.setenv("STREAM_LFM_REDIS_URI", "x")
    with pytest.raises(UsageError, match="STREAM_LFM_REDIS_URI; did you mean STREAM_LFM_REDIS_URL"):
        load_settings()


def test_variables_of_kubernetes_and_the_tests_are_not_settings(monkeypatch):
    for name, value in {
        "PORT": "tcp://10.0.0.7:80",
        "SERVICE_HOST": "10.0.0.7",
        "API_PORT": "tcp://10.0.0.7:80",
        "API_SERVICE_PORT_HTTP": "80",
        "API_PORT_80_TCP": "tcp://10.0.0.7:80",
        "API_PORT_80_TCP_ADDR": "10.0.0.7",
        "TEST_DATA": "data",
    }.items():
        monkeypatch.setenv("STREAM_LFM_" + name, value)
    assert load_settings() == Settings()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("factors", "many", "a whole number"),
        ("factors", True, "a whole number"),
        ("factors", 2.5, "a whole number"),
        ("factors", 257, "at most 256"),
        ("factors", "0", "at least 1"),
        ("rating_min", "nan", "a number"),
        ("feedback", "explicit", "one of ratings, implicit"),
        ("auto_retrain", "maybe", "true or false"),
        ("deletion_memory", "soon", "a duration"),
    ],
)
def test_bad_values_name_the_setting(name, value, expected):
    with pytest.raises(UsageError, match=f"^{name} must be {expected}.*not {re.escape(repr(value))}$"):
        load_settings(**{name: value})


@pytest.mark.parametrize("text", ["topic = ", "\x00"])
def test_a_broken_or_missing_file_is_named(tmp_path, text):
    with pytest.raises(UsageError, match=r"settings\.toml is not valid TOML"):
        load_settings(toml(tmp_path, text))
    with pytest.raises(UsageError, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml")


def test_secrets_are_never_shown():
    assert "hunter2" not in repr(load_settings(api_key="hunter2" * 5, redis_url="redis://:hunter2@host"))
    with pytest.raises(UsageError) as error:
        load_settings(api_key=["hunter2"])
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("annotation", "raw", "value"),
    [
        (bool, " No", False),
        (tuple[str, ...], "a, b,", ("a", "b")),
        (tuple[str, ...], '["a,b"]', ("a,b",)),
        (dict[str, float], "view=1, buy = 5", {"view": 1.0, "buy": 5.0}),
        (dict[str, float], '{"view": 1}', {"view": 1.0}),
        (float | None, 3, 3.0),
    ],
)
def test_values_are_read_as_people_type_them(annotation, raw, value):
    assert checked_value(option(None, ""), annotation, raw) == value


@hypothesis.settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(list(FIELDS)), st.text() | st.integers() | st.floats() | st.lists(st.text()))
def test_any_value_is_accepted_or_refused_cleanly(name, raw):
    try:
        settings = load_settings(**{name: raw})
    except UsageError:
        return
    value = getattr(settings, name)
    assert checked_value(FIELDS[name], TYPES[name], value) == value


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("250ms", 0.25),
        ("15M", 900),
        ("1h 30m", 5400),
        ("2 days", 172800),
        (timedelta(hours=1), 3600),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "m", "-5m", "1h30", "5 months", "1e9", "inf", -1, float("nan"), True])
def test_what_is_not_a_duration(text):
    with pytest.raises(UsageError, match="not a duration"):
        parse_duration(text)
