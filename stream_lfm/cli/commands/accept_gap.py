"""`stream-lfm accept-gap`."""

from stream_lfm.cli.command import Call, command
from stream_lfm.cli.output import note, print_table


@command(kafka="required")
def accept_gap(call: Call) -> None:
    """Go on without the events that Kafka no longer has.

    For when `consume` has stopped over retention, compaction, truncation or a re-created topic. Moves the
    store's positions to what Kafka has, and changes no rating. The missing events stay missing.
    """
    from stream_lfm.consume.gaps import accept_gaps
    from stream_lfm.log.topic import Topic
    from stream_lfm.store.store import Store

    with Store.open(call.settings, create=False) as store, Topic(call.settings) as topic:
        gaps = accept_gaps(topic, store)

    def show() -> None:
        if gaps:
            rows = [(gap.cause, gap.partition, gap.start, gap.end and gap.end - 1) for gap in gaps]
            print_table(["Cause", "Partition", "From offset", "To offset"], rows, title="Accepted")
            note("`stream-lfm consume` can now go on.")
        else:
            note(f"No gap was found in topic {topic.name!r}.")

    call.result({"accepted": [gap._asdict() for gap in gaps]}, show)
