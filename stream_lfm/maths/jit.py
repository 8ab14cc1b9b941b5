"""Compilation of numba kernels: on first use, without the GIL, and cached on disk."""

import functools
import logging
import threading
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numba
from numba.core import caching, event, types
from numba.core.runtime import rtsys
from numba.cpython import hashing  # noqa: F401  (defines symbols that cached code may link to)

log = logging.getLogger(__name__)

# Sums may be reordered and fused, but NaN and infinity keep their meaning: kernels test for them.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}
_first_use = threading.Lock()

# For the parts of a kernel, which Python never calls.
_PART_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
subroutine: Callable[[Callable[..., Any]], Any] = numba.njit(**_PART_OPTIONS)
inlined: Callable[[Callable[..., Any]], Any] = numba.njit(forceinline=True, **_PART_OPTIONS)


def reads(dtype: types.Type, dimensions: int = 1, layout: Literal["C", "A"] = "C") -> types.Array:
    """The type of an array argument that may be read-only. Layout "A" takes column views too."""
    return types.Array(dtype, dimensions, layout, readonly=True)


def kernel(
    signature: tuple[types.Type, ...] | None = None, uses: Sequence[ModuleType] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function that Python calls. With a `signature` it is compiled for that alone.

    `uses` lists the other modules compiled into it, since numba's cache watches only its own file.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _first_use:
                    compiled = compiled or _compile(function, signature, uses)
            return compiled(*arguments)

        return call

    return decorate


def _compile(
    function: Callable[..., Any], signature: tuple[types.Type, ...] | None, uses: Sequence[ModuleType]
) -> Callable[..., Any]:
    sources = b"".join(Path(str(module.__file__)).read_bytes() for module in uses)
    function.__qualname__ = f"{function.__name__}_{zlib.crc32(sources):x}"  # names the cache file
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled._cache = _QuickCache(function)  # beside the source, else in the user's cache folder
    except RuntimeError:
        log.warning("No writable folder for compiled code; set NUMBA_CACHE_DIR to start faster.")
    if signature:
        compiled.compile(signature)
        compiled.disable_compile()
    return compiled


class _QuickCache(caching.FunctionCache):
    """Loads machine code without first importing the rest of the compiler and scipy, as numba's own does."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _Announcer(event.Listener):
    """Logs one line when the first kernel is missing from the disk cache."""

    announced = False

    def on_start(self, started: event.Event) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("stream_lfm."):
            self.announced = True
            log.info("Compiling numerical code for this machine; later runs reuse it.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
