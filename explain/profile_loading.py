"""Open a saved profile."""

import os

from joinshuffle.explain.frame_views import FrameProfile, LeftToDask
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.profile_file import read_profile


def load_profile(path: str | os.PathLike[str]) -> Profile:
    """Returns the profile that `profile.save(path)` wrote, in this release or an earlier one. It needs no cluster."""
    records, left_to_dask = read_profile(path)
    queries = [Profile(record) for record in records]
    return queries[0] if left_to_dask is None else FrameProfile(queries, [LeftToDask(**step) for step in left_to_dask])
