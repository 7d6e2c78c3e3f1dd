"""The trainer and its run folders. Nothing here knows a task."""
