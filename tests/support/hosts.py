"""Hosts on a bridge, made of Linux namespaces.

All of this happens inside `sealed`, which has a network, mounts and process ids of its own. So nothing touches the
machine's interfaces or firewall, names cannot collide, and the kernel removes everything when the command ends.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.object_store import KEY, SECRET
from support.small_clusters import until

HUB = "10.77.0.1"  # the bridge's address, and so that of whatever the sealed command itself serves
_TOOLS = ["ip", "nft", "vde_switch", "wirefilter", "unshare", "nsenter", "setpriv", "mount", "hostname"]
_SEAL = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
_CUT = """table inet cut {
    chain arriving { type filter hook input priority 0; iifname "eth0" drop; }
    chain leaving { type filter hook output priority 0; oifname "eth0" drop; }
}"""


def obstacle():
    """Say why this machine cannot make hosts, or return None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"these programs are missing: {', '.join(missing)}"
    features = "ip link add type bridge && ip link add type veth && ip tuntap add mode tap && nft add table inet t"
    tried = sealed(["sh", "-c", features], timeout=60)
    return f"the kernel or the container refuses: {tried.stdout.strip()}" if tried.returncode else None


def sealed(command, timeout):
    """Run a command with no way out to any network, and with none of the user's proxies or credentials."""
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    environment |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([*_SEAL, *command], env=environment, cwd=ROOT, timeout=timeout, check=False, **output)


def _ip(*commands, inside=()):
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def bridged_hosts(count, private):
    """Give hosts that share this process's files, except that each has a disk of its own at the folder `private`."""
    assert os.getpid() == 1, "Run this through `sealed`."
    # Without an address of its own, a bridge takes one of its ports', which changes when they do.
    _ip("link set lo up", "link add hub address 02:00:00:00:00:01 up type bridge", f"address add {HUB}/24 dev hub")
    with contextlib.ExitStack() as made:
        hosts = []
        for number in range(count):
            setup = f'hostname host{number} && mount -t tmpfs disk "$0" && echo ready && exec sleep infinity'
            command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", setup, private]
            holder = made.enter_context(_running(command, stdout=subprocess.PIPE))
            assert holder.stdout.readline() == b"ready\n"
            hosts.append(Host(number, holder.pid))
        yield hosts


class Host:
    def __init__(self, number, pid):
        """The namespaces are those of the process `pid`."""
        self.address, self._link, self._pid = f"10.77.0.{10 + number}", f"link{number}", pid
        self.inside = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts"]  # A command follows this.
        _ip(f"link add {self._link} master hub up type veth peer name eth0 netns {pid}")
        _ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up", inside=self.inside)

    def view(self, path):
        """Return a path by which this process reaches what the host has at `path`."""
        return Path(f"/proc/{self._pid}/root{path}")

    @contextlib.contextmanager
    def cut_off(self):
        """Drop every packet to and from the host, so that its peers hear nothing, not even a refusal."""
        subprocess.run([*self.inside, "nft", "-f", "-"], input=_CUT, text=True, check=True)
        try:
            yield
        finally:
            subprocess.run([*self.inside, "nft", "delete table inet cut"], check=True)

    @contextlib.contextmanager
    def delayed(self, milliseconds, scratch):
        """Delay both directions of the host's link. It goes through two taps, since not every kernel has netem."""
        near, far, side = (f"{self._link}{part}" for part in ("near", "far", "side"))
        sockets = scratch / self._link
        with contextlib.ExitStack() as made:
            _ip(f"link add {side} up type bridge", f"tuntap add {near} mode tap", f"tuntap add {far} mode tap")
            made.callback(_ip, *(f"link delete {one}" for one in (near, far, side)))
            made.callback(_ip, f"link set {self._link} master hub")
            quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}  # Both programs end when their input does.
            made.enter_context(_running(["vde_switch", "--hub", "--tap", near, "--sock", sockets], **quiet))
            until((sockets / "ctl").exists)
            delaying = ["wirefilter", "-v", f"{sockets}:tap://{far}", "-d", str(milliseconds)]
            made.enter_context(_running(delaying, **quiet))
            _ip(f"link set {near} master {side} up", f"link set {far} master hub up")
            until(lambda: "LOWER_UP" in subprocess.check_output(["ip", "link", "show", far], text=True))
            _ip(f"link set {self._link} master {side}")
            yield
