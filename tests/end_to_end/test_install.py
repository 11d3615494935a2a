"""The package as users get it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

SCRIPT = """
import joinshuffle as js, joinshuffle.explain, joinshuffle.strategies, pyarrow as pa, sys
assert all(module.__file__.startswith(sys.argv[1]) for module in (js, js.explain, js.strategies))
from numba.core.event import install_recorder
with js.connect() as session:
    for keys in ([1, 2, 2], [3, 3, 4]):
        session.register("t", pa.table({"k": keys}), partitions=2)
        with install_recorder("numba:compile") as compiled:
            print(session.sql("SELECT COUNT(*) FROM t a JOIN t b USING (k)").to_arrow()[0][0], bool(compiled.buffer))
"""


def run(*command, **options):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_joins_and_compiles_once_with_no_folder_to_write_to(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    run("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
    run("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl"))
    packages = {path.parent.name for path in source.glob("joinshuffle/**/__init__.py")}
    assert packages <= {path.parent.name for path in site.glob("joinshuffle/**/__init__.py")}
    # Files in the place of numba's cache folders, since permissions do not stop root.
    for blocked in [tmp_path / "cache", *(path.with_name("__pycache__") for path in site.glob("**/__init__.py"))]:
        blocked.touch()
    variables = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    assert run("-c", SCRIPT, site, cwd=tmp_path, env=os.environ | variables) == "5 True\n5 False\n"


def test_demo(tmp_path):
    output = subprocess.check_output([Path(sys.executable).with_name("joinshuffle"), "demo"], cwd=tmp_path, text=True)
    assert all(f"Used: [{strategy}]_1" in output for strategy in ("broadcast", "shuffle", "gather"))
    assert "rows moved" in output
