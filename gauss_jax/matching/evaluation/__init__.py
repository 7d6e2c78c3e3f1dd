"""Protocols, scores and the report of `evaluate`."""
