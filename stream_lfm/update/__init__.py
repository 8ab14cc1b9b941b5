"""Applies events and refreshes the rows they touch."""
