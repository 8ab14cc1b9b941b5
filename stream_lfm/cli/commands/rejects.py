"""`stream-lfm rejects`."""

from base64 import b64encode
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import note, print_fields, print_table
from stream_lfm.log.sources import parse_source

if TYPE_CHECKING:
    from stream_lfm.store.rejects import StoredReject

_SHOWN_CHARACTERS = 60


@command()
@click.option(
    "-n", "count", type=click.IntRange(min=1), default=50, show_default=True, help="How many to list."
)
@click.option("--kind", help="Only those of this kind, such as missing_rating.")
@click.option("--export", "path", metavar="FILE", help="Write them all to FILE as JSON Lines.")
@click.option("--replay", is_flag=True, help="Apply, and remove, those that the present settings can read.")
def rejects(call: Call, count: int, kind: str | None, path: str | None, replay: bool) -> None:
    """List the newest events that were set aside, export them, or replay them after fixing the settings."""
    import msgspec

    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        kept = [reject for reject in store.rejects.read() if kind in (None, reject.kind)]
        if not (path or replay):
            return _list(call, kept, count)
        done: dict[str, int] = {}
        if path:
            with open(path, "wb") as file:
                file.writelines(msgspec.json.encode(_document(reject)) + b"\n" for reject in kept)
            done["exported"] = len(kept)
        if replay:
            from stream_lfm.consume.replay import replay_rejects

            done |= replay_rejects(store, call.settings, kept)._asdict()
    call.result(done, lambda: print_fields({name.replace("_", " "): value for name, value in done.items()}))


def _list(call: Call, kept: list["StoredReject"], count: int) -> None:
    kinds = Counter(reject.kind for reject in kept)
    newest = [_document(reject) for reject in kept[-count:]]

    def show() -> None:
        if not kept:
            return note("Nothing has been set aside.")
        rows = [
            (
                one["topic"] or one["source"],
                one["partition"],
                one["offset"],
                one["reason"],
                _short(one["raw"]),
            )
            for one in newest
        ]
        print_table(["Topic", "Partition", "Offset", "Reason", "Record"], rows)
        counts = ", ".join(f"{number:,} {kind}" for kind, number in kinds.most_common())
        note(f"Showing {len(newest):,} of {len(kept):,}: {counts}")

    call.result({"kept": len(kept), "kinds": dict(kinds), "rejects": newest}, show)


def _document(reject: "StoredReject") -> dict[str, Any]:
    source, text = parse_source(reject.source), reject.raw.decode(errors="replace")
    document = {
        "source": reject.source,
        "topic": source and source.topic,
        "partition": source and source.partition,
        "offset": reject.position,
        "timestamp": reject.time / 1e6,
        "kind": reject.kind,
        "reason": reject.reason,
        "raw": text,
        "truncated": reject.truncated,
    }
    if text.encode() != reject.raw:
        document["raw_base64"] = b64encode(reject.raw).decode()
    return document


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"
