"""What a training engine is given, and what it owes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_lfm.model.params import Params
from stream_lfm.settings.model import ModelSettings
from stream_lfm.store.item_cache import ItemFactorCache
from stream_lfm.store.layout import Keys
from stream_lfm.store.store import Store

OnIteration = Callable[[dict[str, Any]], None]


class Job(NamedTuple):
    store: Store
    settings: ModelSettings  # with `factors` decided
    generation: str  # the id to save rows under
    live: ItemFactorCache | None  # for a warm start
    on_iteration: OnIteration | None


class TrainedUsers(NamedTuple):
    """Each user's history as training read it."""

    keys: Keys
    versions: NDArray[np.int64]
    latest: NDArray[np.int64]  # event time


class Built(NamedTuple):
    params: Params
    history: list[dict[str, Any]]
    users: TrainedUsers


# Trains on the store's ratings and saves the associations and every row, each stamped with a version no
# newer than it read.
Engine = Callable[[Job], Built]
