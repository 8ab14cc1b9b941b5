from pathlib import Path

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.training import print_iteration


@command("shards")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(call: Call, file: Path) -> None:
    """Fill an empty namespace from a backup and retrain; `consume` then carries on from its offsets."""
    from stream_lfm.maintain import restore as restoring

    ratings, namespace = (
        restoring.restore(call.settings, file, print_iteration).ratings,
        call.settings.namespace,
    )
    call.result(
        {"namespace": namespace, "ratings": ratings},
        lambda: click.echo(f"Restored {ratings:,} ratings into namespace {namespace}."),
    )
