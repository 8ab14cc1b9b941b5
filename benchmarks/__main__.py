"""Measures stream-lfm beside its peers, and prints one table of ratios with its supporting tables."""

import argparse
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks import commands, features, freshness, kernels, shop, streaming, table
from benchmarks.rig import Rig

# In the order in which they run: later ones add events with today's time to W's store.
PARTS = {
    "load": commands.load,
    "shuffled": streaming.shuffled,
    "bursty": streaming.bursty,
    "growth": streaming.growth,
    "worker-memory": streaming.worker_memory,
    "retrain": commands.retrain,
    "start-up": commands.start_up,
    "features": features.others,
    "freshness": freshness.run,
    "http": features.http,
    "beside-lookups": streaming.beside_lookups,
    "giant": streaming.giant,
    "shop": shop.calls,
    "million-items": shop.million_items,
    "als": kernels.iterations,
    "top-10": kernels.top_ten,
    "tenfold": commands.tenfold,
}
PEERS = ("implicit", "irspack", "cmfrec", "river")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all but tenfold"
    )
    parser.add_argument(
        "--quick", action="store_true", help="a tenth of every size; targets are for the full one"
    )
    parser.add_argument("--tenfold", action="store_true", help="add W times ten, which needs 20 GB of memory")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    chosen = {*(options.parts or PARTS.keys() - {"tenfold"}), *["tenfold"] * options.tenfold}

    rows, tables, start = [], [], time.monotonic()
    with Rig(0.1 if options.quick else 1) as rig:
        for name in filter(chosen.__contains__, PARTS):
            print(f"{time.monotonic() - start:.0f} s: {name}", file=sys.stderr)
            for result in PARTS[name](rig):
                is_row = isinstance(result, table.Row)
                (rows if is_row else tables).append(result)
                print(table.line(result.cells) if is_row else result, file=sys.stderr)

    peers = ", ".join(f"{name} {version(name)}" for name in PEERS)
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; {peers}\n")
    print(table.markdown(table.HEADER, [row.cells for row in rows]), *tables, sep="\n\n")
    if options.chart:
        options.chart.write_text(table.chart(rows))


main()
