"""Accuracy on a file of events, beside baselines. It needs no servers."""
