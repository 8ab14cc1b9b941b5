"""`stream-lfm export`: the current ratings, or the model's factors, as a file."""

from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.file_options import counted
from stream_lfm.cli.output import note, progress
from stream_lfm.errors import StreamLfmError, UsageError

if TYPE_CHECKING:
    from stream_lfm.store.store import Store


@command()
@click.argument("file")
@click.option("--factors", is_flag=True, help="Write each user's and item's factors instead.")
def export(call: Call, file: str, factors: bool) -> None:
    """Write the current ratings as user,item,rating,timestamp.

    FILE ends in .csv, .csv.gz or .parquet; - is CSV on standard output.
    """
    from stream_lfm.store.store import Store

    if file == "-" and call.json:
        raise UsageError("--json and - both write to standard output; give a file name")
    with Store.open(call.settings, create=False) as store:
        rows = _export_factors(store, file) if factors else _export_ratings(store, file)
    what = "rows of factors" if factors else "ratings"
    where = "standard output" if file == "-" else file
    call.result({"file": file, "rows": rows}, lambda: note(f"Wrote {rows:,} {what} to {where}"))


def _export_ratings(store: "Store", file: str) -> int:
    from stream_lfm.files.export import write_ratings
    from stream_lfm.maintain.contents import current_ratings

    with progress("Exporting", store.totals().ratings) as advance:
        return write_ratings(file, counted(current_ratings(store), advance))


def _export_factors(store: "Store", file: str) -> int:
    from stream_lfm.files.export import write_factors
    from stream_lfm.maintain.contents import factor_rows
    from stream_lfm.store.layout import Side

    generation = store.generations.live()
    if generation is None:
        raise StreamLfmError("there are no factors yet: load ratings, or run `stream-lfm retrain`")
    params = generation.params
    columns = {f"ranking_{n}": params.ranking.start + n for n in range(params.factors)}
    if params.explicit:
        columns |= {f"rating_{n}": params.rating.start + n for n in range(params.factors - 1)}
        columns["bias"] = params.bias
    pieces = (
        (side.name.lower(), ids, rows) for side in Side for ids, rows in factor_rows(store, generation, side)
    )
    return write_factors(file, columns, pieces)
