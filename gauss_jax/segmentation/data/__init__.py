"""Training and evaluation data for segmentation."""
