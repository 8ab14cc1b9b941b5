"""Read the settings: flag or keyword, then `STREAM_LFM_*` variable, then TOML file, then default."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings
from stream_lfm.settings.values import checked_value

PREFIX = "STREAM_LFM_"
FIELDS = {field.name: field for field in fields(Settings)}
TYPES = get_type_hints(Settings)

# Kubernetes describes each Service in variables; those of one named stream-lfm* start with our prefix.
_SERVICE_LINK_NAME = re.compile(r"_SERVICE_(HOST|PORT(_\w+)?)$|_PORT_\d+_(TCP|UDP|SCTP)(_\w+)?$")
_SERVICE_LINK_VALUE = re.compile(r"(tcp|udp|sctp)://")


class _Given(NamedTuple):
    name: str
    value: Any
    place: str


def load_settings(config: str | os.PathLike[str] | None = None, **overrides: Any) -> Settings:
    """Build `Settings`. An override of None counts as not given; `config` defaults to STREAM_LFM_CONFIG."""
    return read_settings(config, overrides, flags=False)


def read_settings(
    config: str | os.PathLike[str] | None, overrides: Mapping[str, Any], *, flags: bool
) -> Settings:
    """As `load_settings`; with `flags`, errors name an override as the command-line flag it came from."""
    config = config or os.environ.get(PREFIX + "CONFIG")
    given = [
        *(_from_file(Path(config)) if config else ()),
        *_from_environment(),
        *(_Given(name, value, flag_name(name) if flags else name) for name, value in overrides.items()),
    ]
    for setting in given:
        _require_known(setting)
    winners = {setting.name: setting for setting in given if setting.value is not None}
    return Settings(**{name: _value(setting) for name, setting in winners.items()})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def _from_file(path: Path) -> Iterator[_Given]:
    try:
        table = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    for key, value in table.items():
        yield _Given(key.lower().replace("-", "_"), value, f"{key} in {path}")


def _from_environment() -> Iterator[_Given]:
    for variable, value in os.environ.items():
        name = variable.removeprefix(PREFIX).lower()
        if not variable.startswith(PREFIX) or name == "config" or name.startswith("test_"):
            continue
        if _SERVICE_LINK_NAME.search(variable) or (
            name.endswith("port") and _SERVICE_LINK_VALUE.match(value)
        ):
            continue
        # Compose and shells turn an unset variable into an empty one.
        yield _Given(name, value or None, variable)


def _require_known(setting: _Given) -> None:
    if setting.name in FIELDS:
        return
    message = f"unknown setting {setting.place}"
    if near := get_close_matches(setting.name, FIELDS, n=1):
        message += (
            f"; did you mean {PREFIX + near[0].upper() if setting.place.startswith(PREFIX) else near[0]}?"
        )
    if isinstance(setting.value, dict):
        message += " (settings stand at the top of the file, not under a [section])"
    raise UsageError(message)


def _value(setting: _Given) -> Any:
    field = FIELDS[setting.name]
    try:
        return checked_value(field, TYPES[setting.name], setting.value)
    except ValueError as expected:
        shown = "" if field.metadata["secret"] else f", not {setting.value!r:.80}"
        raise UsageError(f"{setting.place} must be {expected}{shown}") from None
