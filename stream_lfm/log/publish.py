"""Publishing a stream of event batches, in bounded memory and at a set pace."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from stream_lfm.errors import UnavailableError
from stream_lfm.events.batch import EventBatch
from stream_lfm.events.encoder import encode_batch
from stream_lfm.log.publisher import Publisher, Receipt

_MOST_PER_SEND = 20_000
_SENDS_PER_SECOND = 100


def publish_batches(
    publisher: Publisher,
    batches: Iterable[EventBatch],
    rate: float | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
) -> int:
    """Publish at most `rate` events a second, and return how many there were once all are acknowledged.

    `on_progress` gets the size of each acknowledged piece.
    """
    acknowledged = 0
    in_flight: Future[Receipt] | None = None

    def settle() -> None:
        nonlocal acknowledged
        if in_flight is None:
            return
        try:
            count = len(in_flight.result().offsets)
        except UnavailableError as error:
            if not acknowledged:
                raise
            raise UnavailableError(
                f"{error}. The first {acknowledged:,} events were published, and perhaps some of the next."
            ) from error
        acknowledged += count
        on_progress(count)

    size = min(max(int(rate / _SENDS_PER_SECOND), 1), _MOST_PER_SEND) if rate else _MOST_PER_SEND
    due = 0.0
    # The next piece is encoded while this one is in flight, and sent only after it, to keep the order.
    for keys, values in _pieces(batches, size):
        settle()
        if rate:
            now = time.monotonic()
            time.sleep(max(due - now, 0))
            due = (due if now - due < 0.1 else now) + len(keys) / rate  # no burst after a stall
        in_flight = publisher.submit(keys, values)
    settle()
    return acknowledged


def _pieces(batches: Iterable[EventBatch], size: int) -> Iterator[tuple[list[bytes], list[bytes]]]:
    for batch in batches:
        keys, values = encode_batch(batch)
        for first in range(0, len(keys), size):
            yield keys[first : first + size], values[first : first + size]
