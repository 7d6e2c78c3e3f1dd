"""From a cloud of any size to grids and windows; training and inference share it."""
