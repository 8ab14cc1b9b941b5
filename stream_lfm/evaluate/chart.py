"""A line chart as inline SVG."""

import math
from collections.abc import Mapping
from html import escape

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 480, 260
LEFT, RIGHT, TOP, BOTTOM = 52, 460, 12, 216  # of the plotted area


def line_chart(
    title: str, x_label: str, x: NDArray[np.integer], lines: Mapping[str, NDArray[np.floating]]
) -> str:
    """A figure with one line per name, styled by the classes line0, line1 and so on."""
    values = np.concatenate(list(lines.values()))
    y_ticks = _ticks(float(values.min()), float(values.max()))
    x_range = (float(x[0]), max(float(x[-1]), x[0] + 1.0))

    def across(value: float) -> float:
        return float(np.interp(value, x_range, (LEFT, RIGHT)))

    def down(value: float) -> float:
        return float(np.interp(value, (y_ticks[0], y_ticks[-1]), (BOTTOM, TOP)))

    parts = [f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 4}" text-anchor="middle">{escape(x_label)}</text>']
    for tick in y_ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {down(tick):.1f}H{RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{down(tick) + 4:.1f}" text-anchor="end">{tick:g}</text>')
    for tick in _ticks(*x_range):
        if x_range[0] <= tick <= x_range[1] and tick.is_integer():
            parts.append(
                f'<text x="{across(tick):.1f}" y="{BOTTOM + 18}" text-anchor="middle">{tick:,.0f}</text>'
            )
    for index, line in enumerate(lines.values()):
        points = " ".join(f"{across(a):.1f},{down(b):.1f}" for a, b in zip(x, line, strict=True))
        parts.append(f'<path class="line line{index}" d="M{points}h0"/>')
    legend = "".join(
        f'<span class="key line{index}">{escape(name)}</span>' for index, name in enumerate(lines)
    )
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
        "</figure>"
    )


def _ticks(low: float, high: float) -> list[float]:
    """About five round values that span the range."""
    rough = max(high - low, abs(high) * 1e-3, 1e-6) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    first = math.floor(low / step)
    return [round(n * step, 10) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
