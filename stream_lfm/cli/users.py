"""The commands that erase and merge users."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import note
from stream_lfm.errors import StreamLfmError

if TYPE_CHECKING:
    from stream_lfm.recommender import Recommender


@command(kafka="optional")
@click.argument("user")
def forget(call: Call, user: str) -> None:
    """Erase everything stored about USER. With Kafka set, the topic gets the erasure too."""
    with _existing_namespace(call) as lfm:
        lfm.forget_user(user)
    call.result({"forgotten": user}, lambda: note(f"Forgot {user}."))


@command(kafka="optional")
@click.argument("source")
@click.argument("into")
def merge_users(call: Call, source: str, into: str) -> None:
    """Move the history of SOURCE, such as an anonymous visitor, to the user INTO."""
    with _existing_namespace(call) as lfm:
        lfm.merge_users(source, into)
    call.result({"merged": source, "into": into}, lambda: note(f"Merged {source} into {into}."))


@contextmanager
def _existing_namespace(call: Call) -> Iterator["Recommender"]:
    """A mistyped namespace must not pass for a finished erasure."""
    from stream_lfm.recommender import Recommender

    with Recommender(call.settings) as lfm:
        if not lfm.store.exists:
            raise StreamLfmError(f"namespace {call.settings.namespace!r} does not exist in this Redis")
        yield lfm
