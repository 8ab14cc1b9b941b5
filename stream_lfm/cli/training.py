"""How the commands that train show their progress and result."""

from typing import TYPE_CHECKING, Any

import click

from stream_lfm.cli.output import note

if TYPE_CHECKING:
    from stream_lfm.store.generations import Generation


def print_iteration(step: dict[str, Any]) -> None:
    note("iteration {iteration:>2}  {head:<7}  loss {loss:.4f}  RMSE {rmse:.4f}".format(**step))


def generation_summary(generation: "Generation") -> dict[str, Any]:
    counts = {name: getattr(generation, name) for name in ("ratings", "users", "items", "seconds", "history")}
    return {"generation": generation.number, "factors": generation.params.factors, **counts}


def print_generation(generation: "Generation") -> None:
    unit = "ratings" if generation.params.explicit else "user-item pairs"
    click.echo(
        f"Generation {generation.number} is live: {generation.params.factors} factors, trained on "
        f"{generation.ratings:,} {unit} in {generation.seconds:.1f} s."
    )
