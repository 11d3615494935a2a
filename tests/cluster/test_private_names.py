"""Outside cluster/dask_internals, the package uses only names that Dask documents."""

import ast
from pathlib import Path

import pytest

import joinshuffle

# Add a name here if Dask documents it. Otherwise write an adapter for it.
DOCUMENTED_IMPORTS = {
    "dask": {"", "annotate"},
    "dask.base": {"annotate"},
    "dask.config": {""},
    "dask.dataframe": {""},
    "dask.delayed": {"delayed"},
    "dask.task_spec": {"DataNode", "List", "Task", "TaskRef"},
    "dask.tokenize": {"tokenize"},
    "dask.typing": {"Key"},
    "dask.utils": {"format_bytes", "format_time", "parse_bytes"},
    "distributed": {"Client", "Future", "KilledWorker", "LocalCluster", "Scheduler", "SchedulerPlugin", "Worker"}
    | {"Status", "get_client", "get_worker"},
}
DOCUMENTED_ATTRIBUTES = {
    "client": {"close", "compute", "dashboard_link", "gather", "get", "register_plugin", "run", "run_on_scheduler"}
    | {"as_current", "asynchronous", "cluster", "id", "nthreads", "scatter", "sync"},
    "worker": {"address", "local_directory"},
    "scheduler": set(),
    "dask": {"annotate", "config"},
}
PRIVATE_ATTRIBUTES = {"_meta", "_meta_nonempty", "_name", "_expr", "memory_manager", "run_spec", "http_application"}


def private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    imports = [(alias.name, "") for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imports += [(node.module, alias.name) for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    imports = [(module, name) for module, name in imports if module.partition(".")[0] in ("dask", "distributed")]
    found = [f"{module}.{name}" for module, name in imports if name not in DOCUMENTED_IMPORTS.get(module, ())]
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", getattr(node.value, "attr", "")).lstrip("_")
            is_undocumented = imports and node.attr not in DOCUMENTED_ATTRIBUTES.get(owner, [node.attr])
            if is_undocumented or (owner != "self" and node.attr in PRIVATE_ATTRIBUTES):
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Constant) and node.value == "__UNKNOWN_CATEGORIES__":
            found.append(node.value)
    return found


def test_only_the_adapters_use_private_names():
    root = Path(joinshuffle.__file__).parent
    files = {*root.rglob("*.py"), *root.glob("*/**/*.py")}  # The second follows the folders that are links.
    found = {
        path.relative_to(root).as_posix(): names
        for path in files
        if "dask_internals" not in path.parts and (names := private_names(path.read_text()))
    }
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "from distributed.client import _set_global_client",
        "import distributed.shuffle._core",
        "from dask.context import thread_state",
        "from distributed import Worker\nself._worker.state.nthreads",
        "from distributed import Scheduler\nscheduler.tasks",
        "frame._meta",
        "marker = '__UNKNOWN_CATEGORIES__'",
    ],
)
def test_a_private_name_is_found(source):
    assert len(private_names(source)) == 1
