import json
import subprocess
import sys

PROGRAM = """
import logging, sys
from stream_lfm.settings import Settings
from stream_lfm.telemetry.logs import configure_logging

configure_logging(Settings(log_format=sys.argv[1], log_level=sys.argv[2]))
logging.getLogger("stream_lfm.test").info("user %s", 'a\\n"b')
logging.getLogger("library").info("chatter")
try:
    1 / 0
except ZeroDivisionError:
    logging.getLogger("stream_lfm.test").exception("failed")
"""


def logged(*arguments):
    return subprocess.run([sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True).stderr


def test_json_logs_are_one_object_a_line():
    note, failure = map(json.loads, logged("json", "info").splitlines())
    assert (note["level"], note["logger"], note["message"]) == ("info", "stream_lfm.test", 'user a\n"b')
    assert "ZeroDivisionError" in failure["exception"]


def test_the_level_holds_back_notes():
    assert logged("text", "warning").startswith("failed\n")


def test_only_the_commands_set_up_quiets_the_kafka_client():
    program = """
import logging
import stream_lfm.kafka.publisher
from stream_lfm.settings import Settings
from stream_lfm.telemetry.logs import configure_logging

logging.basicConfig(format="%(message)s")
logging.getLogger("kafka.net").warning("heard by the host program")
configure_logging(Settings())
logging.getLogger("kafka.net").warning("chatter")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "heard by the host program\n"
