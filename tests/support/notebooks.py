"""IPython in this process, and JupyterLab in a browser."""

import contextlib
import json
import os
import secrets
import subprocess
import sys

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from support.small_clusters import until


@contextlib.contextmanager
def ipython_shell(folder):
    with contextlib.ExitStack() as undo:
        undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])  # which IPython replaces
        undo.callback(InteractiveShell.clear_instance)
        yield InteractiveShell.instance(ipython_dir=str(folder), config=Config(HistoryManager={"enabled": False}))


@contextlib.contextmanager
def jupyter_lab(folder):
    """Serves the folder on loopback, with settings of its own, and gives a function from a notebook to its URL."""
    home, token = folder / ".jupyter", secrets.token_hex()
    places = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options]
    environment = os.environ | places | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: server.poll() is not None or any(home.glob("jpserver-*-open.html")))
            url = json.loads(next(home.glob("jpserver-*.json")).read_text())["url"]
            yield lambda name: f"{url}doc/tree/{name}?token={token}"
        finally:
            server.terminate()
