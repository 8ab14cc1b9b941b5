"""Answers requests that differ only in their user with one call of `recommend_many`.

No request waits for company: a batch is whatever arrived while the one before it was being answered. Under
load that shares the Redis round trip and the thread hand-over, which cost more than a list itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

from stream_lfm.errors import UnavailableError
from stream_lfm.lookup.results import Page, ScoredItem
from stream_lfm.recommender import Recommender

_MOST_AT_ONCE = 128
_MOST_WAITING = 2048

_Waiting = list[tuple[str, asyncio.Future[Page[ScoredItem]]]]


class Batcher:
    def __init__(self, run: Callable[[Callable[[Recommender], Any]], Awaitable[Any]]) -> None:
        self._run = run
        self._queues: dict[Hashable, tuple[_Waiting, asyncio.Task[None]]] = {}

    def recommend(self, user: str, options: dict[str, Any]) -> asyncio.Future[Page[ScoredItem]]:
        kind = tuple(options.items())
        if kind not in self._queues:
            self._queues[kind] = [], asyncio.create_task(self._answer(kind, options))
        waiting, task = self._queues[kind]
        if len(waiting) >= _MOST_WAITING:
            raise UnavailableError("this server is overloaded")
        page: asyncio.Future[Page[ScoredItem]] = task.get_loop().create_future()
        waiting.append((user, page))
        return page

    async def _answer(self, kind: Hashable, options: dict[str, Any]) -> None:
        waiting, _ = self._queues[kind]
        while waiting:
            batch, waiting[:] = waiting[:_MOST_AT_ONCE], waiting[_MOST_AT_ONCE:]
            try:
                pages = await self._run(partial(_lists, [user for user, _ in batch], options))
            except Exception as error:
                # Those who queued behind a failure would only wait for the same one.
                for _, answer in batch + waiting:
                    if not answer.cancelled():
                        answer.set_exception(error)
                break
            for (_, answer), page in zip(batch, pages, strict=True):
                if not answer.cancelled():
                    answer.set_result(page)
        del self._queues[kind]


def _lists(users: list[str], options: dict[str, Any], lfm: Recommender) -> list[Page[ScoredItem]]:
    if len(users) == 1:
        return [lfm.recommend(users[0], **options)]
    pages = lfm.recommend_many(users, **options)
    for page in pages:
        page.user = None
    return pages
