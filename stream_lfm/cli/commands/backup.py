from pathlib import Path

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.errors import UsageError


@command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(call: Call, file: Path) -> None:
    """Save ratings, deletions, the catalogue and offsets to FILE, while events flow."""
    from stream_lfm.maintain import backup as saving
    from stream_lfm.store.store import Store

    if not file.parent.is_dir():
        raise UsageError(f"cannot write {file}: there is no folder {file.parent}")
    with Store.open(call.settings, create=False) as store:
        ratings = saving.backup(store, file).ratings
    call.result(
        {"file": str(file), "ratings": ratings}, lambda: click.echo(f"Saved {ratings:,} ratings to {file}.")
    )
