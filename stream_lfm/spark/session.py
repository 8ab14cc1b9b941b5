"""Starts Spark, and turns its failures into short messages."""

import os
import re
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from stream_lfm import errors
from stream_lfm.errors import StreamLfmError, UsageError
from stream_lfm.settings.spark import SparkSettings

_JAVA_NEEDED = "Spark needs Java 17 or later"
_PYTHON_FAILURE = re.compile(r"^(?:stream_lfm\.[\w.]+\.)?(\w*(?:Error|Exception)): (.+)$", re.MULTILINE)


@contextmanager
def spark_session(settings: SparkSettings) -> Iterator[SparkSession]:
    """A session of our own, under spark-submit or not."""
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    properties = {} if submitted else _own_properties(settings)
    if settings.spark_master:
        properties["spark.master"] = settings.spark_master
    with explained(), _own_interrupt_handler(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # training uses none
        conf = SparkConf().setAll([*properties.items(), *settings.spark_conf.items()])
        session = SparkSession.builder.appName("stream-lfm").config(conf=conf).getOrCreate()
    try:
        context = session.sparkContext
        if str(context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable  # the first python3 on PATH may not have this package
        yield session
    finally:
        session.stop()


@contextmanager
def explained() -> Iterator[None]:
    """Raise what a task raised as the driver would have; Spark's own log keeps the traceback."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise _explain(error) from error


def _explain(error: Py4JError | PySparkException) -> StreamLfmError:
    text = str(error)
    if "JAVA_GATEWAY_EXITED" in text:
        return StreamLfmError("Spark did not start, for the reason above: check spark_master, and Java 17+")
    if "Traceback" in text and (raised := _PYTHON_FAILURE.findall(text)):
        kind, message = raised[-1]
        if kind == "ModuleNotFoundError":
            return StreamLfmError(
                f"an executor's Python lacks a package ({message}): install stream-lfm on every executor, "
                "and name that Python in PYSPARK_PYTHON"
            )
        if ours := vars(errors).get(kind):
            return ours(f"on a Spark executor: {message}")
        return StreamLfmError(f"a Spark task failed: {kind}: {message}")
    cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else text
    return StreamLfmError("Spark failed: " + cause.partition("\n")[0])


def _own_properties(settings: SparkSettings) -> dict[str, str]:
    """Defaults for when nobody has launched Spark for us."""
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        where = f"JAVA_HOME ({home}) has none" if home else "there is none on PATH"
        raise StreamLfmError(f"{_JAVA_NEEDED}, and {where}: install it, or use --engine local")
    master = settings.spark_master or "local[*]"
    if master.startswith("sc://"):
        raise UsageError("spark_master must be a master URL, not a Spark Connect address")
    properties = {
        "spark.master": master,
        "spark.ui.enabled": "false",  # it would listen on every interface, with no password
        "spark.ui.showConsoleProgress": "false",
        "spark.broadcast.compress": "false",  # factors do not shrink
        "spark.task.maxDirectResultSize": "32m",  # a block's rows come back with its task
        "spark.driver.maxResultSize": "0",  # the driver holds every item row, as any server does
    }
    if master.startswith("local"):
        properties["spark.driver.host"] = "127.0.0.1"
    return properties


@contextmanager
def _own_interrupt_handler() -> Iterator[None]:
    """A new context takes over Ctrl-C."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)
