"""The names that people give to each field, for file headers and for suggesting a mapping."""

import re
from collections.abc import Sequence


def _ids(nouns: str, others: str = "") -> str:
    """An explicit id outranks a bare noun, which may hold a display name."""
    words = nouns.split()
    return " ".join([*(word + "id" for word in words), others, *words])


# Best first.
_USUAL_NAMES = {
    "user": _ids("user customer visitor member reviewer", "uid username")
    + " "
    + _ids("client account profile session"),
    "item": _ids(
        "item movie product book article track song video film game",
        "iid parentasin asin sku isbn stockcode productcode itemcode",
    )
    + " "
    + _ids("anime business content artist"),
    "rating": "rating ratings score stars starrating overall bookrating userrating rate weight",
    "timestamp": "timestamp ts datetime eventtime unixreviewtime unixtimestamp unixtime timestampms ratedat "
    "createdat updatedat date time invoicedate orderdate reviewdate ratingdate eventdate tsms",
    "event_id": "eventid",
    "type": "eventtype event action type",
    "op": "op",
    "title": "title movietitle booktitle name productname itemname description",
    "tags": "tags genres genre categories category",
    "available": "available instock",
}
# With implicit feedback, these weigh an event.
COUNTS = ("count", "plays", "playcount", "quantity", "qty", "clicks", "views")


def plain(name: str) -> str:
    """`User-ID`, `userId` and `user_id` are one name, and so are `Rating` and `Rating (1-5)`."""
    return re.sub(r"\(.*\)|[\W_]", "", name).lower()


def find(field: str, names: Sequence[str], also: Sequence[str] = ()) -> int | None:
    """Which of `names`, which may be dotted paths, most likely holds `field`."""
    spellings = [{plain(name), *(plain("".join(name.split(".")[-n:])) for n in (1, 2))} for name in names]
    for usual in (*_USUAL_NAMES[field].split(), *also):
        for index, spelt in enumerate(spellings):
            if usual in spelt:
                return index
    return None
