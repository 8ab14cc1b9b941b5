"""The `stream-lfm` program. A command's module is imported only when that command is called."""

import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from stream_lfm.cli.output import plain
from stream_lfm.errors import StreamLfmError, UsageError

SECTIONS = {
    "Run": {
        "demo": "Watch it work on throwaway data, with no set-up.",
        "up": "Run the consumer, the retrain schedule and the HTTP server.",
        "services": "Run a local Redis and Kafka.",
        "consume": "Apply events from Kafka to the model as they arrive.",
        "serve": "Run the HTTP API and the dashboard.",
    },
    "Move data": {
        "load": "Load a file of ratings into Redis, then retrain.",
        "publish": "Send a file of ratings to Kafka.",
        "export": "Write the current ratings or factors to a file.",
        "backup": "Save everything durable to a file.",
        "restore": "Fill an empty namespace from a backup.",
        "forget": "Erase everything stored about a user.",
        "merge-users": "Move one user's history to another.",
    },
    "Ask": {
        "recommend": "Recommend items to a user.",
        "predict": "Predict a user's rating of an item.",
        "explain": "Show which ratings lead to a recommendation.",
        "similar": "List items like the given ones.",
        "similar-users": "List users with a similar taste.",
        "trending": "List the items that are popular now.",
        "mutual": "Recommend among all users active in a time window.",
        "again": "Rank a user's own items, for buying again.",
        "audience": "List the users most likely to want an item.",
        "item": "Show one item's details.",
        "history": "List a user's ratings or events.",
    },
    "Train": {
        "retrain": "Run a full ALS, once or on a schedule.",
        "rollback": "Go back to the previous generation of the model.",
        "evaluate": "Measure accuracy on a file, beside baselines.",
    },
    "Inspect": {
        "status": "Show counts, lag and the live generation.",
        "quality": "Show the lists' live hit rate, and clicks by label.",
        "namespaces": "List the namespaces in Redis, with their sizes.",
        "drop": "Remove a namespace and all its data.",
        "rejects": "List, export or replay the events that were set aside.",
        "accept-gap": "Go on without the events that Kafka no longer has.",
        "check": "Verify the store, and repair it if asked.",
        "completion": "Print the script for shell completion.",
    },
}
SUMMARIES = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
# The command `a-b` is the function `a_b` in one of these modules of cli/.
_MODULES = {
    "serving": "demo up services serve",
    "consuming": "consume rejects accept-gap",
    "files": "load publish export",
    "users": "forget merge-users",
    "lookups": "recommend predict explain similar similar-users trending mutual again audience history item",
    "operations": "status check backup restore retrain rollback namespaces drop",
    "accuracy": "evaluate quality",
    "completion": "completion",
}

# Once glibc has freed a block this large, it reuses smaller ones rather than fault them in anew each time.
_LARGEST_REUSED_BLOCK = 30 << 20


class LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = f"Options go after the command: stream-lfm COMMAND {error.option_name}"
            raise click.UsageError(hint, ctx) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        [module] = (module for module, names in _MODULES.items() if cmd_name in names.split())
        return getattr(import_module(f"stream_lfm.cli.{module}"), cmd_name.replace("-", "_"))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUMMARIES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])


@click.group(
    cls=LazyGroup,
    # Bare entries give click the names for its "Did you mean" hint.
    commands=[click.Command(name) for name in SUMMARIES],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="stream-lfm", message="stream-lfm %(version)s")
def cli() -> None:
    """A real-time recommender: rating events in through Kafka, fresh recommendations out of Redis."""


def main() -> None:
    """Exit 0 when done, 1 when the work failed, 2 when the call was wrong."""
    bytes(_LARGEST_REUSED_BLOCK)
    try:
        cli(prog_name="stream-lfm")
    except UsageError as error:
        _fail(str(error), 2)
    except StreamLfmError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error), 1)


def _fail(message: str, code: int) -> NoReturn:
    click.echo("Error: " + "\n".join(map(plain, message.split("\n"))), err=True)
    sys.exit(code)
