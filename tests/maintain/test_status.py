from dataclasses import replace

from stream_lfm.local.address import HOST, free_port
from stream_lfm.settings import Settings
from tests.support.consuming import clicks, drain
from tests.support.kafka import create_topic, produce


def test_lag_is_that_of_the_topic_the_store_reads(run_cli, kafka_settings):
    create_topic(kafka_settings)
    produce(kafka_settings, clicks(0, 5))
    drain(kafka_settings)
    produce(kafka_settings, clicks(5, 8))
    assert run_cli.json("status", settings=replace(kafka_settings, topic=Settings().topic))["lag"] == 3
    assert run_cli.json("status", "--topic", "absent", settings=kafka_settings)["lag"] == 0


def test_counts_are_shown_while_kafka_is_down(run_cli, settings):
    run_cli("load", "-", settings=settings, input="user,item,rating\nann,heat,4\n")
    down = replace(settings, kafka_servers=f"{HOST}:{free_port()}")
    status = run_cli.json("status", settings=down)
    assert (status["ratings"], status["lag"]) == (1, None)
    assert f"Kafka at {down.kafka_servers} is unavailable" in run_cli("status", settings=down).stderr


def test_the_model_settings_in_force_are_shown(run_cli, settings):
    implicit = replace(settings, feedback="implicit")
    run_cli("load", "-", "--half-life", "30d", settings=implicit, input="user,item\nann,heat\nbob,heat\n")
    run_cli("retrain", "--trending-weight", "0", settings=settings)
    shown = run_cli("status", settings=settings).stdout
    assert "trending_weight=0" in shown and "half_life=30d" in shown and "ratings" not in shown
    run_cli("retrain", "--unset", "half-life", settings=settings)
    kept = run_cli.json("status", settings=settings)["settings"]
    assert (kept["trending_weight"], kept["half_life"]) == (0, None)
