"""From either network's output to a match: samples, encoding, refinement and confidence."""
