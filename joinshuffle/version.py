"""The one place that has the version. The packaging reads it, and clusters are asked for theirs."""

__version__ = "0.1.0"
