"""Training examples from one unrigged mesh, and from shapes that are not in correspondence."""
