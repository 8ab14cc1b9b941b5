"""What a retrain builds."""

from dataclasses import dataclass

from stream_lfm.settings.option import option


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    factors: int | None = option(
        None, "Factors per head; unset means as many as now, or 32.", minimum=1, maximum=256
    )
    iterations: int = option(10, "ALS iterations per retrain.", minimum=1, maximum=1000)
