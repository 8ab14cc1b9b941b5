"""`stream-lfm up`."""

import click

from stream_lfm.cli.command import DURATION, Call, command
from stream_lfm.cli.output import note, print_fields
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.errors import UsageError
from stream_lfm.local.services import data_folder, local_kafka


@command("feedback", "host", "port", "api_key", kafka="optional")
@click.option("--every", type=DURATION, default="1h", show_default=True, help="Time between retrains.")
def up(call: Call, every: float) -> None:
    """Run the consumer, the retrain schedule and the HTTP server until Ctrl-C.

    Redis and Kafka are started in the data directory unless their addresses are set.
    """
    if every <= 0:
        raise UsageError("--every must be more than 0")
    with stop_on_signal() as stop:
        from stream_lfm.local.system import running_system

        if not call.settings.kafka_servers:
            note(f"Starting Kafka in {data_folder(call.settings)}")
        with local_kafka(call.settings) as settings, running_system(settings, every, stop) as url:
            addresses = {"url": url, "kafka_servers": settings.kafka_servers, "topic": settings.topic}
            shown = {"Dashboard and API": url, "Kafka": settings.kafka_servers, "Topic": settings.topic}
            call.result(addresses, lambda: print_fields(shown))
            stop.wait()
