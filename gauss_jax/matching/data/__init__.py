"""Training and evaluation data for matching."""
