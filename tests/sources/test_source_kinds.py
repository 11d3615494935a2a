import subprocess
import sys

import pyarrow as pa
import pyarrow.json
import pytest
from support.harness import rows

import joinshuffle as js
from joinshuffle.sources import opening
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import SourceKind


def test_a_new_kind_is_one_entry_of_the_registry(session, tmp_path, monkeypatch):
    (tmp_path / "t.jsonl").write_text('{"k": 1}\n{"k": 2}\n')
    with pytest.raises(js.Error, match="named as JSON, and only Parquet and CSV files"):
        session.register("t", tmp_path)

    json_lines = SourceKind(
        takes=lambda request: request.formats.keys() == {"JSON"},
        open=lambda request: MemoryTable(pyarrow.json.read_json(request.formats["JSON"])),
        file_format="JSON",
    )
    monkeypatch.setattr(opening, "KINDS", [*opening.KINDS, json_lines])
    session.register("t", tmp_path)
    session.register("u", pa.record_batch({"k": [2, 3]}))
    assert rows(session.sql("SELECT k FROM t JOIN u USING (k)").to_arrow()) == [(2,)]

    (tmp_path / "t.csv").write_text("k\n1\n")
    with pytest.raises(js.Error, match=r"t\.csv is named as a CSV file, and .*t\.jsonl is not"):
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
