"""Spark as a training engine and as a source of events. Needs the `spark` extra."""
