"""Airborne training scenes, made of real tiles and of what those tiles lack."""
