import json
import signal

import redis
from kafka import KafkaConsumer, KafkaProducer

from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.local.services import running_kafka
from stream_lfm.settings import Settings
from tests.support.servers import started


def test_records_outlive_a_crash(tmp_path):
    with started(KafkaServer(tmp_path / "a folder")) as broker:
        servers = broker.servers
        with KafkaProducer(bootstrap_servers=servers) as producer:
            producer.send("kept", b"record").get(60)
        broker.kill()
        broker.start()
        with KafkaConsumer("kept", bootstrap_servers=servers, auto_offset_reset="earliest") as consumer:
            assert next(consumer).value == b"record"


def test_services_prints_working_addresses_that_other_commands_find(run_cli, tmp_path, kafka_servers):
    folder = tmp_path / "services"
    settings = Settings(data_dir=str(folder))
    process = run_cli.start("services", "--json", settings=settings)
    addresses = json.loads(process.stdout.readline())
    assert redis.Redis.from_url(addresses["redis_url"]).ping()
    with KafkaConsumer(bootstrap_servers=addresses["kafka_servers"]) as consumer:
        assert consumer.topics() == set()
    with running_kafka(settings) as found:
        assert found.kafka_servers == addresses["kafka_servers"]

    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert process.stdout.read() == ""
    assert not RedisServer(folder / "redis").running and not KafkaServer(folder / "kafka").running
    with running_kafka(settings) as found:
        assert found.kafka_servers is None
