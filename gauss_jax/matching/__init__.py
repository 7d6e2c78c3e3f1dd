"""Dense correspondences between shapes."""
