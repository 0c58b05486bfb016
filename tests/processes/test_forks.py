"""Forks are made in a fresh interpreter, since this one may have JAX's threads."""

import subprocess
import sys

import psutil
import pytest

from tests.support.clusters import ROOT, is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def get_command(expression):
    imports = "import os, time\nfrom bqfl.launcher.local.forks import *"
    script = f"{imports}\nprint(call_in_fork({expression}))"
    return [sys.executable, "-uc", script]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("lambda: ('x' * 10**6, 'large')", "large"),
        ("lambda: open('missing')", "No such file or directory: 'missing'"),
        ("lambda: os.kill(os.getpid(), 9)", "lack of memory"),
        ("lambda: bytearray(2**60)", "lack of memory"),
        ("lambda: os.kill(os.getpid(), 15)", "cut short (Terminated)"),
        ("lambda: os._exit(3)", "cut short (exit status 3)"),
        ("lambda: 1 / 0", "ZeroDivisionError"),
    ],
)
def test_what_happens_in_a_fork_comes_back(expression, words):
    result = subprocess.run(get_command(expression), capture_output=True, text=True, cwd=ROOT)
    assert words in result.stdout + result.stderr
    assert (result.returncode == 0) == (words == "large")
    assert ("lack of memory" in result.stderr) == (words == "lack of memory")


def test_setting_up_ends_with_the_launcher():
    command = get_command("lambda: (print(os.getpid()), time.sleep(500))")
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as launcher:
        fork = psutil.Process(int(launcher.stdout.readline()))
        launcher.kill()
    wait_until(lambda: is_gone(fork))
