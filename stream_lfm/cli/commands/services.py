"""`stream-lfm services`."""

from dataclasses import replace

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import note, print_json
from stream_lfm.cli.signals import stop_on_signal
from stream_lfm.local.services import data_folder, local_kafka, local_redis


@command("data_dir", redis=False)
def services(call: Call) -> None:
    """Run a local Redis and Kafka until Ctrl-C.

    Once both answer, their addresses are printed as one line of JSON. Other commands with the same data
    directory find them unaided.
    """
    unset = replace(call.settings, redis_url=None, kafka_servers=None)
    note(f"Starting Redis and Kafka in {data_folder(unset)}")
    with stop_on_signal() as stop, local_redis(unset) as with_redis, local_kafka(with_redis) as settings:
        print_json({"redis_url": settings.redis_url, "kafka_servers": settings.kafka_servers})
        stop.wait()
