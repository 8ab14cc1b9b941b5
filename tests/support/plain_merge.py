"""What a stream of events should leave in the store, by plain dictionaries."""

from collections import defaultdict


def plain_merge(events, implicit=False):
    """{(user, item): (value, timestamp)} after the events (dicts). Their order only breaks ties."""
    forgotten, deleted, accounts = defaultdict(lambda: -1), defaultdict(lambda: -1), {}
    for event in events:
        if (op := event.get("op")) == "forget_user":
            forgotten[event["user"]] = max(forgotten[event["user"]], event["timestamp"])
        elif op == "delete_item":
            deleted[event["item"]] = max(deleted[event["item"]], event["timestamp"])
        elif op == "merge_users":
            accounts[event["user"]] = event["into"]

    ratings = {}
    for event in sorted(events, key=lambda event: event["timestamp"]):
        op, user, item, time = (
            event.get("op", "rate"),
            event.get("user"),
            event.get("item"),
            event["timestamp"],
        )
        user = accounts.get(user, user)
        if op not in ("rate", "delete") or time <= max(forgotten[user], deleted[item]):
            continue
        total, _ = ratings.pop((user, item), (0, time))
        if op == "rate":
            ratings[user, item] = (total + event.get("rating", 1) if implicit else event["rating"]), time
    return ratings
