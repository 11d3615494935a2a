"""These exceptions stop a query that has no fault of its own."""


class Interrupted(Exception):
    """Rows on the cluster were lost in a way that only running the query again repairs."""


class Cancelled(Exception):
    """Nobody waits any more for the task that runs the query."""
