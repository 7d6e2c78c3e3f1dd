"""The trainer and its run folders. Of the tasks it knows only the names of a few config keys."""
