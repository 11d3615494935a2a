"""Run the tests of `on_hosts.py` in namespaces of their own. As one test here, they share one rig even under xdist."""

import sys
from pathlib import Path

import pytest
from support.hosts import obstacle, sealed


@pytest.mark.timeout(660)
def test_on_three_hosts(tmp_path):
    if reason := obstacle():
        pytest.skip(f"Cannot make hosts: {reason}.")
    options = ["-q", "--tb=short", "--durations=5", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'rig'}"]
    ended = sealed([sys.executable, "-m", "pytest", *options, Path(__file__).with_name("on_hosts.py")], timeout=600)
    print(ended.stdout)
    assert ended.returncode == 0
