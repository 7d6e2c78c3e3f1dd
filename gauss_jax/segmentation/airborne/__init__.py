"""Our additions for airborne LiDAR: a second scale that finds terrain and noise."""
