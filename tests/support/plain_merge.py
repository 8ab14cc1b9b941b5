"""What a stream of events should leave in the store, by plain dictionaries."""


def plain_merge(events, implicit=False):
    """{(user, item): (value, timestamp)} after the events (dicts), taken in the order given."""
    ratings, deleted, forgotten = {}, {}, {}
    for event in events:
        op, user, time = event.get("op", "rate"), event.get("user"), event["timestamp"]
        pair = user, event.get("item")
        if op == "set_item" or time <= forgotten.get(user, -1):
            continue
        if op == "forget_user":
            forgotten[user] = time
            ratings = {pair: kept for pair, kept in ratings.items() if pair[0] != user or kept[1] > time}
        elif time < deleted.get(pair, -1):
            continue
        elif op == "delete":
            deleted[pair] = time
            if pair in ratings and ratings[pair][1] <= time:
                del ratings[pair]
        elif implicit:
            total, latest = ratings.get(pair, (0, time))
            ratings[pair] = total + event.get("rating", 1), max(latest, time)
        elif time >= ratings.get(pair, (0, time))[1]:
            ratings[pair] = event["rating"], time
    return ratings
