"""Generated human bodies: the body model, joint ranges and poses."""
