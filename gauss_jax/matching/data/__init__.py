"""Collections of shapes with known correspondence, for training and evaluation alike."""
