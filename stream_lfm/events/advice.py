"""Works out, from records that were refused, which settings would accept them."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stream_lfm.events import names
from stream_lfm.events.avro import AvroReader
from stream_lfm.events.decoder import EventDecoder
from stream_lfm.events.mapping import Path
from stream_lfm.events.payload import read_payload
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
}
_WRONG_FORMAT = (
    "A record must be a JSON object, a user,item,rating[,timestamp] line or Avro. "
    "Check that STREAM_LFM_TOPIC names the right topic."
)


def suggest_settings(samples: Sequence[bytes | None], settings: FieldSettings, feedback: str) -> str:
    """Advice for the operator. A mapping is proposed after it has been tried on the samples."""
    if not settings.schema_registry_url and any(sample and sample[0] == 0 for sample in samples):
        return "These look like Avro: install stream-lfm[avro] and set STREAM_LFM_SCHEMA_REGISTRY_URL."
    changes = _likely_paths(samples, settings, feedback)
    decoder = EventDecoder(replace(settings, **changes), feedback)
    batch = decoder.decode(samples, range(len(samples)), [0] * len(samples))
    advice = []
    if changes:
        advice.append("Set " + " ".join(f"STREAM_LFM_{key.upper()}={path}" for key, path in changes.items()))
    if batch.rejects and not (changes and len(batch)):
        advice.append(_NEXT_STEP.get(batch.rejects[0].kind, _WRONG_FORMAT))
        if batch.rejects[0].kind == "missing_rating" and "rating_field" not in changes:
            weight = _likely_paths(samples, settings, "implicit").get("rating_field")
            if weight:
                advice.append(f"Implicit events count 1 each; STREAM_LFM_RATING_FIELD={weight} weighs them.")
    return "\n".join(advice)


def _likely_paths(samples: Sequence[bytes | None], settings: FieldSettings, feedback: str) -> dict[str, Any]:
    avro = AvroReader(settings.schema_registry_url) if settings.schema_registry_url else None
    documents = []
    for sample in samples:
        with suppress(Refusal):
            documents.append(read_payload(sample, avro))
    paths = list(dict.fromkeys(path for document in documents for path in leaf_paths(document)))
    # A change event's `before` is the old row, and its `source` describes the database.
    paths.sort(key=lambda path: not {"before", "source", "schema"}.isdisjoint(path.split(".")))
    changes = {}
    for field in ("user", "item", "rating", "timestamp"):
        current = Path(getattr(settings, f"{field}_field"))
        if all(isinstance(current.find(document), dict | None) for document in documents):
            index = names.find(
                field, paths, names.COUNTS if (field, feedback) == ("rating", "implicit") else ()
            )
            if index is not None:
                changes[f"{field}_field"] = paths[index]
    return changes


def leaf_paths(document: dict[str, Any]) -> Iterator[str]:
    """The dotted path of each value that is not an object, shallowest first."""
    pending = deque([("", document)])
    while pending:
        prefix, node = pending.popleft()
        for key, value in node.items():
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}.", value))
            else:
                yield prefix + key
