from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import print_fields


@command(kafka="optional")
def status(call: Call) -> None:
    """Show the store's size, the consumer's lag and the live generation."""
    from msgspec.structs import asdict

    from stream_lfm.maintain.status import read_status
    from stream_lfm.settings.durations import format_duration
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        found = read_status(store, call.settings)
    shown = {name.replace("_", " "): value for name, value in asdict(found).items() if value is not None}
    shown |= {"lag": "unknown without Kafka"} if found.lag is None else {}
    if found.generation_age is None:
        shown["generation"] = "none yet"
    else:
        shown["generation age"] = format_duration(round(found.generation_age))
    call.result(found, lambda: print_fields(shown))
