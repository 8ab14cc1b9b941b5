"""Write the tables of docs/settings.md from the declarations: python -m tests.settings.reference"""

import json
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from stream_lfm.settings import Settings
from stream_lfm.settings.durations import format_duration
from stream_lfm.settings.loading import TYPES
from stream_lfm.settings.values import alternatives

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
MARK = "<!-- `make format` writes the rest of this page from stream_lfm/settings/. -->\n"
TITLES = {
    "StoreSettings": "Store",
    "KafkaSettings": "Kafka",
    "FieldSettings": "Fields and files",
    "ModelSettings": "Model",
    "HttpSettings": "HTTP and monitoring",
    "SparkSettings": "Spark",
}
KINDS = {str: "text", int: "whole number", float: "number", bool: "true, false", tuple: "list", dict: "table"}


def page():
    text = PAGE.read_text().partition(MARK)[0] + MARK
    for section in reversed(Settings.__bases__):
        text += f"\n## {TITLES[section.__name__]}\n\n"
        text += "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n"
        for field in fields(section):
            cells = f"`{field.name}`", _default(field), _values(field), field.metadata["help"]
            text += "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
    return text


def _default(field):
    if field.default in (None, MISSING, ()):
        return "unset"
    return f"`{_written(field, field.default)}`"


def _written(field, value):
    if field.metadata["duration"]:
        return format_duration(value)
    return value if isinstance(value, str) else json.dumps(value)


def _values(field):
    kind = alternatives(TYPES[field.name])[0]
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    words = ["duration" if field.metadata["duration"] else KINDS[get_origin(kind) or kind]]
    for word, limit in ("from", "minimum"), ("up to", "maximum"):
        if field.metadata[limit] is not None:
            words.append(f"{word} {_written(field, field.metadata[limit])}")
    return " ".join(words) + (", secret" if field.metadata["secret"] else "")


if __name__ == "__main__":
    PAGE.write_text(page())
