"""Data sets: one module for each published one, a folder of files, and the demo's scenes."""
