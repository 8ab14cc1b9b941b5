"""What a retrain builds."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    factors: int | None = option(
        None, "Factors per head; unset means as last given, or chosen from the data.", minimum=1, maximum=256
    )
    iterations: int | None = option(
        None, "ALS iterations per retrain; unset means as last given, or 10.", minimum=1, maximum=1000
    )
    regularisation: float | None = option(
        None,
        "Multiple of the standard regularisation; unset means as last given, or chosen from the data.",
        minimum=0.01,
        maximum=100,
    )
    trending_weight: float | None = option(
        None,
        "Weight of trending items against personal taste; unset means as last given, or learned.",
        minimum=0,
        maximum=100,
    )
    half_life: float | None = option(
        None,
        "Age at which a rating counts half; unset means as last given, or none.",
        duration=True,
        minimum=1,
    )
    max_age: float | None = option(
        None,
        "Age past which a rating no longer counts; unset means as last given, or none.",
        duration=True,
        minimum=1,
    )
