"""Answers questions from a user's stored history and an in-memory copy of the items. Never writes."""
