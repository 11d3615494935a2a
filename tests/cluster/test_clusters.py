"""Clusters that are not fit to run a query, and the one in docker-compose.yml."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from distributed import Client
from support import ROOT
from support.harness import local_cluster

import joinshuffle as js
from joinshuffle.cluster import connection, survey

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PROGRAMS = Path(sys.executable).parent
# Stands in for a Python environment, from before Dask starts.
WITHOUT_JOINSHUFFLE = "import sys; sys.modules['joinshuffle'] = None"
ANOTHER_VERSION = "import sys, types; sys.modules['joinshuffle'] = types.SimpleNamespace(__version__='0.0.7')"


@pytest.fixture
def start(tmp_path):
    """Starts a command, which logs to <name>.log and is stopped with its children when the test ends."""
    processes = []

    def started(name, command, **environment):
        with (tmp_path / f"{name}.log").open("w") as log:
            options = {"cwd": tmp_path, "env": os.environ | environment, "stdout": log, "stderr": log}
            processes.append(psutil.Popen([PROGRAMS / command[0], *command[1:]], **options))
        return processes[-1]

    yield started
    for process in processes:
        for member in family(process):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def dask(environment, *arguments):
    program = f"{environment}; from dask.__main__ import main; main()"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return ["python", "-c", program, *arguments, *local]


def test_a_scheduler_without_joinshuffle(start):
    (port,) = free_ports(1)
    start("scheduler", dask(WITHOUT_JOINSHUFFLE, "scheduler", "--port", str(port)))
    with pytest.raises(js.Error, match="scheduler does not have joinshuffle"):
        js.connect(f"tcp://127.0.0.1:{port}")


def test_no_workers_and_then_unfit_ones(start, monkeypatch):
    monkeypatch.setattr(survey, "FIRST_WORKER_SECONDS", 0.2)
    with local_cluster(workers=0) as client, js.connect(client) as session:
        with pytest.raises(js.Error, match="no workers"):
            session.sql("SELECT 1").to_arrow()
        for environment, fault in [(WITHOUT_JOINSHUFFLE, "does not have"), (ANOTHER_VERSION, "has joinshuffle 0.0.7")]:
            worker = start("worker", dask(environment, "worker", client.scheduler.address, "--no-nanny"))
            client.wait_for_workers(1, timeout=60)
            with pytest.raises(js.Error, match=f"worker tcp://127.0.0.1:[0-9]+ {fault}.*{js.__version__}"):
                session.sql("SELECT 1").to_arrow()
            worker.kill()
            while client.nthreads():
                time.sleep(0.05)


def test_workers_are_checked_once(session, monkeypatch):
    session.sql("SELECT 1").to_arrow()
    monkeypatch.setattr(connection, "check_workers", lambda *_: pytest.fail("checked again"))
    session.sql("SELECT 1").to_arrow()


def test_compose_accepts_the_file():
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    subprocess.run([compose, "config", "--quiet"], cwd=ROOT, check=True)


def test_compose_publishes_on_loopback_and_runs_nothing_as_root():
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", []))
    assert not any("user" in service for service in SERVICES.values())
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["joinshuffle"]


def status_of(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while True:
        try:
            with opener.open(url, timeout=60) as response:
                return response.status
        except urllib.error.HTTPError as refusal:
            return refusal.code
        except urllib.error.URLError:
            assert time.monotonic() < deadline, f"nothing answers at {url}"
            time.sleep(0.2)


def test_join_through_the_services_own_commands(start, tmp_path):
    scheduler, dashboard, jupyter = free_ports(3)
    local = {"8786": scheduler, "8787": dashboard, "8888": jupyter, "0.0.0.0": "127.0.0.1", "scheduler": "127.0.0.1"}
    local |= dict.fromkeys(["/spill", "/notebooks", "/data"], tmp_path)
    pattern = re.compile("|".join(map(re.escape, local)))

    def here(text):
        return pattern.sub(lambda match: str(local[match[0]]), text)

    def service(name, log, *extra):
        program, subcommand, *arguments = SERVICES[name]["command"]
        environment = {key: here(value) for key, value in SERVICES[name].get("environment", {}).items()}
        folders = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"], str(tmp_path))
        return start(log, [program, subcommand, *map(here, arguments), *extra], **environment, **folders)

    processes = [
        service("scheduler", "scheduler"),
        service("worker", "first"),
        service("worker", "second"),
        service("jupyter", "jupyter", *["--allow-root"] * (os.geteuid() == 0)),  # the image's user never needs it
    ]
    pq.write_table(pa.table({"k": range(1000)}), tmp_path / "t.parquet")
    address = here(SERVICES["jupyter"]["environment"]["DASK_SCHEDULER_ADDRESS"])
    with Client(address, set_as_default=False, timeout=120) as client, js.connect(client) as session:
        client.wait_for_workers(2, timeout=90)
        session.register("t", tmp_path / "t.parquet", partitions=4)
        joined = session.sql("SELECT COUNT(*) AS n FROM t a JOIN [shuffle] t b USING (k)")
        assert joined.to_arrow().to_pydict() == {"n": [1000]}
        assert {worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()} == {2 << 30}
    assert status_of(f"http://127.0.0.1:{dashboard}/status") == 200

    contents = f"http://127.0.0.1:{jupyter}/api/contents"
    assert status_of(contents) == 403
    token = re.search(r"token=(\w+)", (tmp_path / "jupyter.log").read_text())[1]
    assert status_of(f"{contents}?token={token}") == 200

    members = {member.pid for process in processes for member in family(process)}
    listening = [link for link in psutil.net_connections() if link.pid in members and link.status == "LISTEN"]
    assert {link.laddr.ip for link in listening} == {"127.0.0.1"}
