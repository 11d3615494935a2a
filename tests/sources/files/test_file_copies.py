"""A worker's copy of a Parquet file is compared in full. `test_hosts.py` does this between real hosts."""

import os
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import joinshuffle as js
from joinshuffle.sources.files.file_copies import check_copies, copies_among
from joinshuffle.sources.files.location import Location


def write(path, values, time):
    """The old file stays until the new one is made, so the two have different inodes."""
    pq.write_table(pa.table({"v": values}), new := path.with_suffix(".new"), compression="none", use_dictionary=False)
    os.utime(new, (time, time))
    new.replace(path)


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "t.parquet", [1, 2, 3, 4], time=1000)
    return tmp_path / "t.parquet"


@pytest.fixture
def copies_on_a_worker(path, monkeypatch):
    """Gives a function that returns what a worker reports if it has these values, after the client has listed."""
    location = Location.parse(str(path))
    file = location.file(location.filesystem.info(str(path)))

    def report(values, time):
        own = path.rename(path.with_suffix(".own"))
        write(path, values, time)
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(socket, "gethostname", lambda: "far")
            copies = list(copies_among(location, [file]))
        own.replace(path)
        return copies

    return report


def test_a_file_with_the_listed_time_is_not_hashed(copies_on_a_worker):
    assert copies_on_a_worker([1, 2, 3, 4], time=1000) == []


def test_an_equal_copy_passes_while_the_original_is_there(copies_on_a_worker, path):
    copies = copies_on_a_worker([1, 2, 3, 4], time=2000)
    check_copies(copies)
    path.unlink()
    with pytest.raises(js.Error, match=r"t\.parquet: the file is gone"):
        check_copies(copies)


def test_a_copy_with_the_same_footer_and_other_values_is_refused(copies_on_a_worker):
    copies = copies_on_a_worker([1, 3, 2, 4], time=2000)
    with pytest.raises(js.Error, match=r"t\.parquet has other content on far than on"):
        check_copies(copies)


def test_a_copy_with_another_footer_is_refused_on_the_worker(copies_on_a_worker):
    with pytest.raises(js.Error, match=r"t\.parquet changed .*, or far has another file at that path"):
        copies_on_a_worker([1, 2, 3, 5], time=2000)
