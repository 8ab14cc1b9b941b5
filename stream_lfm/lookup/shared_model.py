"""Lets the processes of one server map a single copy of the serving model from a file.

The mapping is copy-on-write, so each process still follows the change feed by itself. It holds a private copy
only of the pages whose rows have changed since the model was loaded.
"""

import fcntl
import io
import logging
import mmap
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stream_lfm.store.store import Store

log = logging.getLogger(__name__)

_ALIGNMENT = 64  # bytes; a cache line


class ModelFile:
    """`folder` must be private to the server, since the file holds a pickle."""

    def __init__(self, folder: Path, store: Store) -> None:
        self._path = folder / "model"
        self._store = store

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process loads the model while the others wait for it. A process that dies frees the lock."""
        with self._path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def read(self) -> Any:
        """The model that was last shared, or None."""
        if not self._path.exists():
            return None
        with self._path.open("rb") as file:
            pickled, sizes = pickle.load(file)
            end, mapped = file.tell(), memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        buffers = []
        for size in sizes:
            end += -end % _ALIGNMENT + size
            buffers.append(mapped[end - size : end])
        return _Unpickler(self._store, pickled, buffers).load()

    def share(self, model: Any) -> Any:
        """Write a model, and give its mapped copy; the model itself if the disk has no room."""
        pickled, draft = io.BytesIO(), self._path.with_suffix(".new")
        buffers: list[pickle.PickleBuffer] = []
        _Pickler(self._store, pickled, buffers).dump(model)
        try:
            with draft.open("wb") as file:
                pickle.dump((pickled.getvalue(), [buffer.raw().nbytes for buffer in buffers]), file)
                for buffer in buffers:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    file.write(buffer)
            draft.replace(self._path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            log.warning("This process keeps its own copy of the items, as it cannot share them: %s", error)
            return model
        return self.read()


class _Pickler(pickle.Pickler):
    """Arrays go to `buffers`, and the store is left for each process to supply."""

    def __init__(self, store: Store, file: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self._store = store

    def persistent_id(self, value: Any) -> str | None:
        return "store" if value is self._store else "layout" if value is self._store.layout else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, store: Store, pickled: bytes, buffers: list[memoryview]) -> None:
        super().__init__(io.BytesIO(pickled), buffers=buffers)
        self._store = store

    def persistent_load(self, name: Any) -> Any:
        return self._store if name == "store" else self._store.layout
