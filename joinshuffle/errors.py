"""The exceptions that users see."""


class Error(Exception):
    """Base of every refusal and failure that joinshuffle raises."""


class UnsupportedError(Error):
    """Valid SQL that is not implemented."""
