import click

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import print_table
from stream_lfm.errors import StreamLfmError


@command()
@click.option("--repair", is_flag=True, help="Rebuild whatever is wrong from the ratings.")
def check(call: Call, repair: bool) -> None:
    """Verify item histories, counts and factors against the ratings; exit 1 on damage."""
    from msgspec.structs import asdict

    from stream_lfm.maintain import check as checking
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        if not store.exists:
            raise StreamLfmError(f"namespace {call.settings.namespace!r} does not exist")
        report = checking.check(store, call.settings, repair=repair)

    def show() -> None:
        for title, found in (("Repaired", report.repaired), ("Damage", report.damage)):
            if found:
                print_table([title, "Count"], found.items())
        if report.ok:
            waiting = f" {report.waiting:,} rows are waiting to be solved." if report.waiting else ""
            click.echo(f"Checked {report.ratings:,} ratings: no damage.{waiting}")

    call.result({"ok": report.ok, **asdict(report)}, show)
    if not report.ok:
        remedy = "restore a backup or load the ratings again" if repair else "run `stream-lfm check --repair`"
        raise StreamLfmError(f"the store is damaged: {remedy}")
