"""Every setting, under one flat set of names."""

from dataclasses import dataclass

from stream_lfm.settings.fields import FieldSettings
from stream_lfm.settings.http import HttpSettings
from stream_lfm.settings.kafka import KafkaSettings
from stream_lfm.settings.model import ModelSettings
from stream_lfm.settings.spark import SparkSettings
from stream_lfm.settings.store import StoreSettings


@dataclass(frozen=True, kw_only=True)
class Settings(SparkSettings, HttpSettings, ModelSettings, FieldSettings, KafkaSettings, StoreSettings):
    def __post_init__(self) -> None:
        # A section may define `check` for rules that span its settings.
        for section in Settings.__bases__:
            if check := vars(section).get("check"):
                check(self)
