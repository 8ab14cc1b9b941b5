"""Works out, from records that were refused, which settings would accept them."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.mapping import (
    RATING_NAMES,
    TYPE_PATH,
    FieldPath,
    debezium_change,
    find_name,
    usable_paths,
)
from stream_lfm.events.payload import is_framed_json, read_payload
from stream_lfm.events.registry import SchemaRegistry
from stream_lfm.events.types import EventTypes, GivenTypes, example_types, is_negative
from stream_lfm.events.values import Refusal
from stream_lfm.settings.fields import FieldSettings

_NEXT_STEP = {
    "missing_rating": "For events with no rating, set STREAM_LFM_FEEDBACK=implicit and a new "
    "STREAM_LFM_NAMESPACE, as this one is for ratings; otherwise set STREAM_LFM_RATING_FIELD.",
    "missing_field": "Set STREAM_LFM_USER_FIELD and STREAM_LFM_ITEM_FIELD to the paths of the ids.",
    "bad_id": "Set STREAM_LFM_USER_FIELD and STREAM_LFM_ITEM_FIELD to the paths of the ids.",
    "bad_rating": "Set STREAM_LFM_RATING_FIELD to the path of a number.",
    "out_of_scale": "Widen STREAM_LFM_RATING_MIN and STREAM_LFM_RATING_MAX.",
    "bad_timestamp": "Set STREAM_LFM_TIMESTAMP_FIELD to the path of an epoch number or ISO 8601 date.",
    "future_timestamp": "Check the producer's clock and this machine's, or raise STREAM_LFM_MAX_FUTURE.",
    "unknown_op": "Set STREAM_LFM_TYPE_FIELD=op and say what each value means in STREAM_LFM_EVENT_TYPES.",
    "unknown_type": "List every type in STREAM_LFM_EVENT_TYPES, such as view=1,purchase=5,*=ignore.",
    "bad_details": "Mend the producer's records, as their reasons say.",
}
_WRONG_FORMAT = (
    "A record must be a JSON object, a user,item,rating[,timestamp] line, Avro or Protobuf. "
    "Check that STREAM_LFM_TOPIC names the right topic."
)


def suggest_settings(
    samples: Sequence[bytes | None], settings: FieldSettings, feedback: str, event_types: GivenTypes = None
) -> str:
    """Advice for the operator. A mapping is proposed after it has been tried on the samples."""
    url = settings.schema_registry_url
    if not url and any(sample and sample[0] == 0 and not is_framed_json(sample) for sample in samples):
        return (
            "These look like Avro or Protobuf: install stream-lfm[avro] or stream-lfm[protobuf], "
            "and set STREAM_LFM_SCHEMA_REGISTRY_URL."
        )
    registry, documents = SchemaRegistry(url) if url else None, []
    for sample in samples:
        with suppress(Refusal):
            documents.append(read_payload(sample, registry))
    types = EventTypes.of(event_types, settings.event_types)
    changes = _likely_settings(documents, settings, feedback, types)
    batch = EventDecoder(replace(settings, **changes), feedback, types).decode(
        samples, range(len(samples)), 0
    )
    if not types and any(map(is_negative, batch.type_names)):
        changes["event_types"] = example_types(batch.type_names)
    advice = []
    if changes:
        words = (f"STREAM_LFM_{key.upper()}={_quoted(value)}" for key, value in changes.items())
        advice.append("Set " + " ".join(words))
    if batch.rejects and not (changes and len(batch)):
        first = batch.rejects[0]
        if re.search("REPLICA IDENTITY|Debezium", first.reason):
            advice.append(f"No setting here can help: {first.reason}.")
        else:
            advice.append(_NEXT_STEP.get(first.kind, _WRONG_FORMAT))
        weight = _likely_settings(documents, settings, "implicit", types).get("rating_field")
        if weight and first.kind == "missing_rating" and "rating_field" not in changes:
            advice.append(
                f"Implicit events count 1 each; STREAM_LFM_RATING_FIELD={_quoted(weight)} weighs them."
            )
    return "\n".join(advice)


def _quoted(value: str) -> str:
    """As a shell needs it in an assignment, where `*` is safe."""
    return value if re.fullmatch(r"[\w.*,=-]+", value) else shlex.quote(value)


def _likely_settings(
    documents: list[Any], settings: FieldSettings, feedback: str, types: EventTypes
) -> dict[str, Any]:
    changes, fields = {}, ["user", "item", "rating", "timestamp"]
    rows = [change[2] or change[1] for change in map(debezium_change, documents) if change]
    if rows:
        documents, fields = (
            [row for row in rows if isinstance(row, dict)],
            fields[:3],
        )  # a change has a time of its own
        if settings.record_format != "debezium":
            changes["record_format"] = "debezium"
    paths = usable_paths(documents)
    for field in fields:
        current = FieldPath(getattr(settings, f"{field}_field"))
        if all(isinstance(current.find(document), dict | None) for document in documents):
            index = find_name(field, paths, RATING_NAMES[feedback] if field == "rating" else ())
            if index is not None:
                changes[f"{field}_field"] = paths[index]
    index = find_name("type", paths) if feedback == "implicit" and not settings.type_field else None
    if index is not None and paths[index] not in (TYPE_PATH.split("|") if types else ["type"]):
        changes["type_field"] = paths[index]
    return changes
