"""A folder of jobs: resuming, the report, and Dask. Nothing here knows a task."""
