"""Network namespaces that stand in for machines. The switch is in a namespace of its own too, so
nothing here touches this machine's links or firewall."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bqfl.launcher.local.cluster import Cluster
from tests.support.clusters import wait_until
from tests.support.deployment import shell, succeeds


def can_make_namespaces():
    return (
        sys.platform == "linux"
        and os.geteuid() == 0
        and succeeds("nft", "--version")
        and succeeds("unshare", "--net", "ip", "link", "add", "probe", "type", "bridge")
    )


class Lan(ExitStack):
    def __init__(self, names):
        super().__init__()
        self.prefix = f"bqfl{os.getpid()}-"
        self.ips = {name: f"10.77.0.{index}" for index, name in enumerate(names, 1)}

    def __enter__(self):
        for name in ("switch", *self.ips):
            shell("ip", "netns", "add", self.prefix + name)
            self.callback(shell, "ip", "netns", "delete", self.prefix + name)
        self.ip("switch", "link add lan up type bridge")
        for name, ip in self.ips.items():
            self.ip(
                "switch",
                f"link add {name} up master lan type veth peer eth0 netns {self.prefix}{name}",
            )
            self.ip(name, f"address add {ip}/24 dev eth0", "link set eth0 up", "link set lo up")
        return self

    def inside(self, name):
        return "ip", "netns", "exec", self.prefix + name

    def ip(self, name, *commands):
        shell("ip", "-n", self.prefix + name, "-batch", "-", input="\n".join(commands))

    def make_cluster(self, homes, command):
        """Each home's node runs in the namespace of its folder's name."""
        script = f'for home; do :; done; exec ip netns exec {self.prefix}"${{home##*/}}" "$@"'
        return Cluster(homes, ("sh", "-c", script, "sh", *command))

    def set_firewall(self, name, rule):
        table = (
            f"table ip faults {{ chain input {{ type filter hook input priority 0; {rule}\n}}\n}}"
        )
        shell(*self.inside(name), "nft", "-f", "-", input=f"flush ruleset\n{table}\n")

    def partition(self, side=()):
        """With no side, heals."""
        for name in self.ips:
            apart = [ip for other, ip in self.ips.items() if (other in side) != (name in side)]
            self.set_firewall(name, f"ip saddr {{ {', '.join(apart)} }} drop" if apart else "")

    def degrade(self, delay_ms, loss_percent):
        """Between any two hosts, each way."""
        for name in self.ips:
            self.set_firewall(name, f"numgen random mod 100 < {loss_percent} drop")
            if succeeds(
                *self.inside(name),
                "tc",
                "qdisc",
                "add",
                "dev",
                "eth0",
                "root",
                "netem",
                "delay",
                f"{delay_ms}ms",
            ):
                continue
            self._delay_in_user_space(name, delay_ms / 2)  # a packet crosses two such links

    def _delay_in_user_space(self, name, delay_ms):
        """For kernels without netem: the link runs through a hub and a wire with delay."""
        near, far, bridge = f"a-{name}", f"b-{name}", f"c-{name}"
        self.ip(
            "switch",
            f"link add {bridge} up type bridge",
            *(f"tuntap add {tap} mode tap" for tap in (near, far)),
            *(f"link set {link} master {bridge} up" for link in (name, near)),
            f"link set {far} master lan up",
        )
        hub = Path(self.enter_context(tempfile.TemporaryDirectory()), "hub")
        self._spawn("vde_switch", "--hub", "--tap", near, "--sock", hub)
        wait_until((hub / "ctl").exists)
        self._spawn("wirefilter", "-v", f"{hub}:tap://{far}", "-d", str(delay_ms))

    def _spawn(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            [*self.inside("switch"), *command], stdin=subprocess.PIPE, **quiet
        )
        self.enter_context(process)
        self.callback(process.kill)
