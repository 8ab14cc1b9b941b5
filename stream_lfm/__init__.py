"""A real-time recommender: rating events in through Kafka, fresh recommendations out of Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_lfm.errors import StreamLfmError
    from stream_lfm.events.event import Event
    from stream_lfm.maths.als import ALS
    from stream_lfm.recommender import Recommender

__all__ = ["ALS", "Event", "Recommender", "StreamLfmError"]

# Imported on first use, so that `stream-lfm --help` does not wait for numba.
_HOMES = {
    "ALS": "maths.als",
    "Event": "events.event",
    "Recommender": "recommender",
    "StreamLfmError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
