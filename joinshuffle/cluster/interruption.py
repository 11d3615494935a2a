"""These exceptions stop a query that has no fault of its own."""


class Interrupted(Exception):
    """Rows on the cluster were lost. Some tasks must run again, or, if this reaches the engine, the whole query."""


class Cancelled(Exception):
    """Nobody waits any more for the task that runs the query."""
