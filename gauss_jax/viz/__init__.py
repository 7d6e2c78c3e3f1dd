"""Plots and viewers."""
