"""Flax layers and their maths. Nothing here knows a file or a task."""
