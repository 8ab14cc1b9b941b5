"""The table of ratios, as Markdown and as a chart."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Row(NamedTuple):
    """`ratio` is above 1 when our figure is the better one."""

    work: str
    ours: str
    reference: str
    ratio: float
    target: float = 1.0
    sound: bool = True  # whether a condition besides the ratio holds

    @property
    def met(self) -> bool:
        return self.sound and self.ratio >= self.target

    @property
    def cells(self) -> tuple[str, ...]:
        verdict = "met" if self.met else "**missed**"
        return self.work, self.ours, self.reference, f"{self.ratio:.2f}", f"{self.target:.2g}", verdict


HEADER = ("Work", "stream-lfm", "Against", "Ratio", "Target", "Result")


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def per_second(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}/s"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def chart(rows: Sequence[Row]) -> str:
    """An SVG with a bar per row: its ratio over its target, on a logarithmic axis."""
    centre, per_doubling, step, top = 520, 50, 20, 44
    height = top + step * len(rows) + 8
    parts = [
        f'<rect width="760" height="{height}" fill="#fff"/>',
        f'<text x="{centre}" y="16" text-anchor="middle" font-weight="bold">Ratio over target</text>',
    ]
    for power in range(-2, 4):
        x, colour = centre + per_doubling * power, "#ddd" if power else "#222"
        parts.append(f'<path d="M{x} {top - 4}V{height - 6}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{top - 10}" text-anchor="middle">{2.0**power:g}</text>')
    for number, row in enumerate(rows):
        y, margin = top + step * number, row.ratio / row.target
        length = per_doubling * min(max(math.log2(margin), -2.4), 3.4)
        label = f"{margin:.2f}" if row.met else f"{margin:.2f}, missed"
        parts += [
            f'<text x="390" y="{y + 12}" text-anchor="end">{escape(row.work.replace("`", ""))}</text>',
            f'<rect x="{centre + min(length, 0):.1f}" y="{y + 2}" width="{abs(length):.1f}" height="13" '
            f'fill="{"#2a6fb0" if row.met else "#d1601a"}"/>',
            f'<text x="{centre + max(length, 0) + 5:.1f}" y="{y + 12}">{label}</text>',
        ]
    frame = f'viewBox="0 0 760 {height}" font-family="sans-serif" font-size="12" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
