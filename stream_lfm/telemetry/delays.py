"""The histogram of delays from an event to its being visible."""

from collections.abc import Mapping

# Upper bounds in seconds; one more bucket holds the rest. Samples in Redis refer to them by index.
BOUNDS = (
    *(milliseconds / 1000 for milliseconds in (2, 5, 10, 15, 20, 30, 50, 75, 100, 150, 250, 500)),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0),
)


def quantile(counts: Mapping[int, int], share: float) -> float | None:
    """Interpolated within its bucket, as Prometheus does."""
    edges = (0.0, *BOUNDS, BOUNDS[-1])
    remaining = share * sum(counts.values())
    for bucket, count in sorted(counts.items()):
        if remaining <= count:
            return edges[bucket] + (edges[bucket + 1] - edges[bucket]) * remaining / count
        remaining -= count
    return None
