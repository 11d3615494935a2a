"""This module defines the failure after which a query starts again."""


class Interrupted(Exception):
    """Rows on the cluster were lost in a way that only running the query again repairs."""
