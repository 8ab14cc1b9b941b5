"""Moved to dataset.py."""

from stream_lfm.evaluate.dataset import History, by_user
from stream_lfm.evaluate.dataset import LiveRows as Histories
from stream_lfm.evaluate.dataset import merged as folded

__all__ = ["Histories", "History", "by_user", "folded"]
