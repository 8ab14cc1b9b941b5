"""What every command shares: `--json`, `--config`, a flag for each setting, and the local servers."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import click

from stream_lfm.cli.output import note, print_json
from stream_lfm.errors import UsageError
from stream_lfm.settings import Settings
from stream_lfm.settings.durations import format_duration, parse_duration
from stream_lfm.settings.loading import FIELDS, PREFIX, TYPES, flag_name, read_settings
from stream_lfm.settings.values import alternatives
from stream_lfm.telemetry.logs import configure_logging

_REDIS_SETTINGS = ("redis_url", "namespace", "data_dir")
_KAFKA_SETTINGS = ("kafka_servers", "topic")
_SETTING = "setting_"
_EPILOG = f"Every setting is also a flag, a {PREFIX}* variable and a key of the --config file."


@dataclass(frozen=True)
class Call:
    """One call of a command."""

    settings: Settings
    json: bool

    def result(self, document: Any, show: Callable[[], object]) -> None:
        """Print `document` under `--json`; otherwise let `show` print it for a person."""
        if self.json:
            print_json(document)
        else:
            show()


class _Duration(click.ParamType):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value)
        except UsageError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()


def command(
    *shown: str, redis: bool = True, kafka: Literal["no", "optional", "required"] = "no"
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of `function(call, **its_own_parameters)`; put this above click's decorators.

    Every setting is accepted as a flag, and those in `shown` are listed by `--help`. An unset `redis_url`
    becomes the data directory's Redis, started if need be; an unset `kafka_servers` becomes its Kafka
    if that is running.
    """
    listed = {*shown, *(_REDIS_SETTINGS if redis else ()), *(_KAFKA_SETTINGS if kafka != "no" else ())}

    def decorate(function: Callable[..., None]) -> click.Command:
        def run(config: str | None, as_json: bool, **parameters: Any) -> None:
            flags = {name: parameters.pop(_SETTING + name, None) for name in FIELDS}
            settings = read_settings(config, flags, flags=True)
            configure_logging(settings)
            with ExitStack() as held:
                settings = _with_local_servers(settings, held, redis, kafka)
                function(Call(settings, as_json), **parameters)

        made = click.command(function.__name__.replace("_", "-"), epilog=_EPILOG)(function)
        taken = {flag for parameter in made.params for flag in parameter.opts}
        made.callback = run
        made.params += [_flag(name, name in listed) for name in FIELDS if flag_name(name) not in taken]
        made.params += [
            click.Option(["--config"], type=click.Path(dir_okay=False), help="TOML file of settings."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON document."),
        ]
        return made

    return decorate


def _with_local_servers(settings: Settings, held: ExitStack, redis: bool, kafka: str) -> Settings:
    if kafka != "no" and not settings.kafka_servers:
        from stream_lfm.local.services import running_kafka

        settings = held.enter_context(running_kafka(settings))
        if kafka == "required" and not settings.kafka_servers:
            raise UsageError(
                f"no Kafka is set: give --kafka-servers or {PREFIX}KAFKA_SERVERS, "
                "or run `stream-lfm services` in another terminal for a local one"
            )
    if redis and not settings.redis_url:
        from stream_lfm.local.services import data_folder, local_redis

        note(f"Using the local Redis in {data_folder(settings)}, as {PREFIX}REDIS_URL is not set.")
        settings = held.enter_context(local_redis(settings))
    return settings


def _flag(name: str, listed: bool) -> click.Option:
    field, flag, kind = FIELDS[name], flag_name(name), alternatives(TYPES[name])[0]
    help = field.metadata["help"]
    if kind is bool:
        return click.Option(
            [f"{flag}/--no-{flag[2:]}", _SETTING + name], default=None, help=help, hidden=not listed
        )
    if field.metadata["duration"]:
        metavar = "DURATION"
    elif get_origin(kind) is Literal:
        metavar = "|".join(get_args(kind))
    else:
        metavar = {int: "N", float: "NUMBER"}.get(kind, "TEXT")
    if isinstance(field.default, str | int | float):
        default = format_duration(float(field.default)) if field.metadata["duration"] else field.default
        help += f"  [default: {default}]"
    return click.Option([flag, _SETTING + name], metavar=metavar, help=help, hidden=not listed)
