import subprocess
import sys

import pyarrow as pa
import pyarrow.feather
import pytest
from support.harness import rows

import joinshuffle as js
from joinshuffle.sources import opening
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import SourceKind


def test_a_new_kind_is_one_entry_of_the_registry(session, tmp_path, monkeypatch):
    pyarrow.feather.write_feather(pa.table({"k": [1, 2]}), tmp_path / "t.arrow")
    with pytest.raises(js.Error, match="named as Arrow IPC, and only Parquet, CSV and JSON files"):
        session.register("t", tmp_path)

    arrow_files = SourceKind(
        takes=lambda request: request.formats.keys() == {"Arrow IPC"},
        open=lambda request: MemoryTable(pyarrow.feather.read_table(request.formats["Arrow IPC"])),
        file_format="Arrow IPC",
    )
    monkeypatch.setattr(opening, "KINDS", [*opening.KINDS, arrow_files])
    session.register("t", tmp_path)
    session.register("u", pa.record_batch({"k": [2, 3]}))
    assert rows(session.sql("SELECT k FROM t JOIN u USING (k)").to_arrow()) == [(2,)]

    (tmp_path / "t.csv").write_text("k\n1\n")
    with pytest.raises(js.Error, match=r"t\.arrow is named as .*, and .*t\.csv is not"):
        session.register("t", tmp_path)


# The modules are hidden, and not looked for afterwards, because pyarrow imports pandas by itself if it can.
WITHOUT_SLOW_IMPORTS = """
import sys

class Hider:
    def find_spec(self, name, *_):
        if name in ("pandas", "dask.dataframe", "bokeh.models"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Hider())
import joinshuffle
"""


def test_importing_joinshuffle_needs_neither_pandas_nor_bokeh():
    ended = subprocess.run([sys.executable, "-c", WITHOUT_SLOW_IMPORTS], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
