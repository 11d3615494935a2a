import signal
import sys

import hypothesis
import pytest
from support.harness import CONFIGURATIONS, configure, local_cluster

import joinshuffle as js
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.optimizer.physical import distribute

sys.setrecursionlimit(10_000)  # as the engine would, which Hypothesis does not expect in the middle of a test

_common = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=25, **_common)
hypothesis.settings.register_profile("search", max_examples=300, **_common)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-plans", action="store_true", help="rewrite the golden plans in tests/optimizer/plans")


@pytest.fixture(scope="session")
def client():
    with local_cluster(threads=2) as connected:
        yield connected


@pytest.fixture
def session(client):
    with js.connect(client) as opened:
        yield opened


@pytest.fixture
def routed(monkeypatch):
    """Send even the smallest exchange through a shuffle, as large ones go."""
    decide = Transport.uses_shuffle
    monkeypatch.setattr(distribute, "_GATHERED_SORT_BYTES", 100)
    monkeypatch.setattr(
        Transport,
        "uses_shuffle",
        lambda self, exchange: self.estimator.of(exchange.child).measured_bytes is None or decide(self, exchange),
    )


@pytest.fixture(params=[*CONFIGURATIONS, "routed"])
def partitions(request, session):
    """Configures `session` in each way in turn, and gives the number of partitions to register tables with."""
    if request.param == "routed":
        request.getfixturevalue("routed")
    count, settings = CONFIGURATIONS.get(request.param, (3, {"planner.broadcast_limit": 2000}))
    configure(session, settings)
    return count


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and so would its children. The tests of Ctrl-C need it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
