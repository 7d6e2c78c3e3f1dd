"""Seeded NumPy generators."""

import numpy as np


def random_stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Streams for different purposes never meet, so held-out data stays held out for any seed."""
    entropy = np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), *indices))
    return np.random.default_rng(entropy)
