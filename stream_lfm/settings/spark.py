"""Where and how `retrain --engine spark` runs."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class SparkSettings:
    spark_master: str | None = option(
        None, "Spark master URL; unset means that of spark-submit, or else local[*]."
    )
    spark_conf: dict[str, str] = option(  # noqa: RUF009
        {}, "Spark properties, such as spark.executor.memory=4g.", secret=True
    )
    spark_blocks: int | None = option(
        None,
        "Blocks that each side is cut into; unset means one per executor core, or more for large stores.",
        minimum=1,
        maximum=100_000,
    )
    spark_broadcast_mb: int = option(
        128, "Largest factor table that is broadcast; a larger one is joined by blocks.", minimum=0
    )
