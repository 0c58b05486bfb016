"""Writes the files that run a cluster in Docker: Compose for one host, a Swarm stack for many."""

import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from launcher.task import Task, get_node_names

PORT = 7400
FIRST_PUBLISHED_PORT = 17400
KEY_SECRET_PATH = "/run/secrets/key"

_IMAGE = "${BQFL_IMAGE:-bqfl}"
_HOME = "/cluster/node"
_USER_ID = "1000"  # as in the Dockerfile
_CLUSTER_SHAPE = ("workers", "miners")  # fixed by the list of services

_COMPOSE_PREFACE = """\
# Written by `bqfl init --compose`. See docs/deployment.md.
# `setup` makes the keys and genesis on first start, from BQFL_* variables or task/task.toml.
"""
_STACK_PREFACE = """\
# Written by `bqfl init --swarm`. Run seed-volumes.sh once, then:
#   docker stack deploy --compose-file stack.yml bqfl
"""


def _get_node_service() -> dict[str, Any]:
    return {
        "image": _IMAGE,
        "command": ["node", _HOME],
        "read_only": True,
        "cap_drop": ["ALL"],
        "healthcheck": {
            "test": ["CMD", "bqfl", "status", "--check", _HOME],
            "interval": "15s",
            "timeout": "10s",
            "start_period": "60s",
        },
    }


def render_compose(task: Task, given: Mapping[str, Any], source: str) -> str:
    """`source` is the path from the file to the folder with the Dockerfile."""
    names = get_node_names(task)
    variables = {
        f"BQFL_{f.upper()}": given.get(f, "")
        for f in Task.__struct_fields__
        if f not in _CLUSTER_SHAPE
    }
    setup = {
        "image": _IMAGE,
        "pull_policy": "build",
        "build": {"context": _escape(source), "args": {"BASE_IMAGE": None}},
        "command": [
            *("init", "/cluster", "--in-compose"),
            *("--workers", str(task.workers), "--miners", str(task.miners)),
        ],
        "environment": {"BQFL_DATA_DIR": "/cache"}
        | {name: f"${{{name}:-{_escape(str(value))}}}" for name, value in variables.items()},
        "volumes": [
            "./task:/task:ro",
            "${BQFL_DATA_DIR:-cache}:/cache",
            "setup:/cluster",
            *(f"{name}:/cluster/{name}" for name in names),
        ],
    }
    node = _get_node_service() | {
        "pull_policy": "never",
        "restart": "no",
        "depends_on": {"setup": {"condition": "service_completed_successfully"}},
    }
    services = {
        name: {
            _MERGE: node,
            "volumes": [f"{name}:{_HOME}"],
            "ports": [f"127.0.0.1:{port}:{PORT}"],
        }
        for port, name in enumerate(names, FIRST_PUBLISHED_PORT)
    }
    volumes = dict.fromkeys(("setup", "cache", *names))
    document = {"x-node": node, "services": {"setup": setup, **services}, "volumes": volumes}
    return _COMPOSE_PREFACE + _dump(document)


def render_stack(placement: Mapping[str, str]) -> str:
    """`placement` gives each node's Swarm host, by host name."""
    node = _get_node_service()
    secret = {"target": KEY_SECRET_PATH.rpartition("/")[2], "uid": _USER_ID, "mode": 0o400}
    services = {
        name: {
            _MERGE: node,
            "volumes": [f"{name}:{_HOME}"],
            "secrets": [{"source": f"{name}-key", **secret}],
            "deploy": {
                "endpoint_mode": "dnsrr",  # the container's own address, with no balancer between
                "placement": {"constraints": [f"node.hostname == {_escape(host)}"]},
            },
        }
        for name, host in placement.items()
    }
    return _STACK_PREFACE + _dump(
        {
            "version": "3.8",
            "x-node": node,
            "services": services,
            "volumes": {name: {"name": _get_volume(name)} for name in placement},
            "secrets": {f"{name}-key": {"file": f"{name}/secret.key"} for name in placement},
        }
    )


def render_seed_script(placement: Mapping[str, str]) -> str:
    calls = "".join(
        f"seed {name} {_get_volume(name)} {shlex.quote(host)}\n" for name, host in placement.items()
    )
    return f"""\
#!/bin/sh
# Copies each home, without its key, into a volume on its host, over SSH unless that is this one.
# A volume that already holds a home is left alone.
set -eu
cd "$(dirname "$0")"
here=$(docker info --format '{{{{.Name}}}}')

seed() (
    [ "$3" = "$here" ] || export DOCKER_HOST="ssh://$3"
    sed 's|^key_file = .*|key_file = "{KEY_SECRET_PATH}"|' "$1/node.toml" > "$1/node.swarm.toml"
    tar -c -C "$1" --exclude secret.key --exclude node.toml . |
        docker run --rm -i --network none -v "$2:{_HOME}" -w {_HOME} \\
            --entrypoint sh "{_IMAGE}" -c '
                if [ -e node.toml ]; then cat > /dev/null
                else tar -x && mv node.swarm.toml node.toml; fi'
    rm "$1/node.swarm.toml"
    echo "$1 is in volume $2 on $3"
)

{calls}"""


def _get_volume(name: str) -> str:
    return f"bqfl-{name}"


def _escape(text: str) -> str:
    """Compose would read a lone $ as a variable."""
    return text.replace("$", "$$")


class _Merge:
    """YAML's `<<` key, which lets each service share one definition."""


class _Dumper(yaml.SafeDumper):
    def generate_anchor(self, node: yaml.Node) -> str:
        return "node"


_MERGE = _Merge()
_Dumper.add_representer(_Merge, lambda d, _: d.represent_scalar("tag:yaml.org,2002:merge", "<<"))


def _dump(document: Mapping[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=100)
