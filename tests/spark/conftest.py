from importlib.util import find_spec
from pathlib import Path

import pytest

collect_ignore_glob = [] if find_spec("pyspark") else ["test_engine.py", "test_sink.py"]

QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
CENTRAL_ONLY = """<ivysettings>
  <settings defaultResolver="central"/>
  <resolvers><ibiblio name="central" m2compatible="true"/></resolvers>
</ivysettings>"""


@pytest.fixture(scope="package")
def spark_home(tmp_path_factory):
    """Workers write under Spark's home, so lend them another than the installed package."""
    import pyspark

    home = tmp_path_factory.mktemp("spark")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    (home / "RELEASE").touch()
    return home


@pytest.fixture(scope="package")
def spark(spark_home):
    """Two executor processes, with the Kafka connector from Maven Central."""
    import pyspark

    from stream_lfm.settings.spark import SparkSettings
    from stream_lfm.spark.session import spark_session

    (ivy := spark_home / "ivysettings.xml").write_text(CENTRAL_ONLY)
    properties = {
        "spark.jars.packages": f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}",
        "spark.jars.ivySettings": str(ivy),
        "spark.sql.warehouse.dir": str(spark_home / "warehouse"),
        "spark.driver.extraJavaOptions": QUICK_START,
        "spark.executor.extraJavaOptions": QUICK_START,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(spark_home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = SparkSettings(spark_master="local-cluster[2,1,1024]", spark_conf=properties)
        with spark_session(settings) as session:
            yield session
