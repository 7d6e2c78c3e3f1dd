"""NumPy and SciPy helpers for points and meshes."""
