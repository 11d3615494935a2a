"""Read-only views of plans and of runs."""
