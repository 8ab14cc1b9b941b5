"""Solves stored rows from their histories; shared by live updates, retraining and repair."""
