"""Loads a file or data frame so that each of its rows counts once, however often it is loaded."""

import time
from collections.abc import Iterator

from stream_lfm.events.batch import EventBatch
from stream_lfm.files.loads import Loads
from stream_lfm.files.reader import EventFile
from stream_lfm.store.store import Store


def file_marks(store: Store) -> list[int]:
    """Open the file with these `marks`, so that it can be compared with the files loaded before."""
    return Loads(store.sources.notes()).marks


def file_batches(store: Store, file: EventFile, *, again: bool = False) -> Iterator[EventBatch]:
    """Note the load in the store, and give the batches for `load_batches`. `again` counts every row anew."""
    adds_up = store.feedback == "implicit"
    earlier = Loads(store.sources.notes())
    load, replace = earlier.describe(file, time.time_ns() // 1000, adds_up=adds_up, again=again)
    store.sources.note(*load.note, replace=replace)
    return Loads(store.sources.notes()).batches(file)  # read back, as another load of it may have come first
