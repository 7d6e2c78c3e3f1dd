"""Semantic segmentation with STPC."""
