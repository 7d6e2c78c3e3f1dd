"""LAS and LAZ, byte for byte. Offsets and field names are those of the LAS 1.4 specification."""
