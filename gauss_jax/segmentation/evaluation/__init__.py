"""Scores and the report of `evaluate`."""
