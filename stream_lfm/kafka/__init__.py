"""Thin use of kafka-python's stock consumer, producer and admin client."""
