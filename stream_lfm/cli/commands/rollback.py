from stream_lfm.cli.command import Call, command
from stream_lfm.cli.training import generation_summary, print_generation


@command()
def rollback(call: Call) -> None:
    """Switch back to the previous generation, keeping every rating that has arrived since."""
    from stream_lfm.retrain import run
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store:
        generation = run.rollback(store)
    call.result(generation_summary(generation), lambda: print_generation(generation))
