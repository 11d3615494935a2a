"""Marks for tests whose input or oracle only a newer library can make."""

import pytest


def is_before(library, major):
    return int(library.__version__.partition(".")[0]) < major


def needs(library, major, purpose):
    return pytest.mark.skipif(is_before(library, major), reason=f"The test needs {library.__name__} {major} {purpose}.")
