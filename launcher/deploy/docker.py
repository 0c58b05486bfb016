"""Writes the files for Docker: Compose for a cluster or for one node, and a Swarm stack."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from bqfl.launcher.deploy.service import Service
from bqfl.launcher.deploy.volumes import FIXED_BY_SERVICES
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.hosts import HTTP
from bqfl.launcher.setup.members import get_roles
from bqfl.launcher.setup.settings import TaskSettings
from bqfl.node.net.addresses import Address

PORT = 7400
FIRST_PUBLISHED_PORT = 17400

_IMAGE = "${BQFL_IMAGE:-bqfl}"
_HOME = "/cluster/node"

_NODE = f"""\
x-node: &node
  image: {_IMAGE}
  command: [node, {_HOME}]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  healthcheck:
    test: [CMD, bqfl, status, --check, {_HOME}]
    interval: 15s
    timeout: 10s
    start_period: 60s"""


def render_compose(task: TaskSettings, given: Mapping[str, Any], source: str) -> str:
    """`source` is the path from the file to the folder with the Dockerfile."""
    names = list(get_roles(replace(task, observe=True)))
    variables = (
        f"BQFL_{field.upper()}: "
        + json.dumps(f"${{BQFL_{field.upper()}:-{_escape(given.get(field, ''))}}}")
        for field in TaskSettings.__struct_fields__
        if field not in FIXED_BY_SERVICES
    )
    published = {name: f"{port}:{PORT}" for port, name in enumerate(names, FIRST_PUBLISHED_PORT)}
    published["observer"] = f"{HTTP.port}:{HTTP.port}"
    services = (
        f"""
  {name}:
    <<: *node
    volumes: ["{name}:{_HOME}"]
    ports: ["127.0.0.1:{ports}"]
"""
        for name, ports in published.items()
    )
    return f"""\
# Written by `bqfl init --compose`. See docs/deployment.md.

{_NODE}
  pull_policy: never
  restart: "no"  # a node that you kill stays down
  depends_on:
    setup: {{condition: service_completed_successfully}}

services:
  # Makes the keys and genesis on first start, from task/task.toml and these variables.
  # Later it prepares more rounds, or the next task if BQFL_TASK is that task's number.
  setup:
    image: {_IMAGE}
    pull_policy: build
    build:
      context: {_quote(source)}
      args: [BASE_IMAGE]
    command: init /cluster --in-compose --workers {task.workers} --miners {task.miners}
    environment:
      BQFL_DATA_DIR: /cache
      BQFL_TASK: "${{BQFL_TASK:-}}"
{_indent(6, variables)}
    volumes:
      - ./task:/task:ro
      - ${{BQFL_DATA_DIR:-cache}}:/cache
      - setup:/cluster
{_indent(6, (f"- {name}:/cluster/{name}" for name in names))}
{"".join(services)}
volumes:
{_indent(2, (f"{name}:" for name in ("setup", "cache", *names)))}
"""


def render_one_node(service: Service) -> str:
    """A Compose file that runs a home where it lies, as its owner."""
    if not service.has_key_inside:
        raise UserError(
            f"the container sees only {service.home}; keep the key there, "
            "and make `key_file` in node.toml a path relative to it"
        )
    if all(address.is_wildcard for address in service.listeners):
        network = "ports: " + json.dumps([_publish(address) for address in service.listeners])
    else:
        network = "network_mode: host  # node.toml names an address that only the host has"
    return f"""\
# Written by `bqfl service --compose`. See docs/deployment.md.
name: {service.name}

{_NODE}

services:
  node:
    <<: *node
    pull_policy: never
    restart: unless-stopped
    user: "{service.user}:{service.group}"
    security_opt: ["no-new-privileges:true"]
    logging: {{driver: local}}  # which rotates
    {network}
    volumes:
      - type: bind
        source: {_quote(str(service.home))}
        target: {_HOME}
        bind: {{create_host_path: false}}
"""


def _publish(address: Address) -> str:
    return f"{address.port if address.host == '*' else address}:{address.port}"


def render_stack(placement: Mapping[str, str]) -> str:
    """`placement` gives each node's Swarm host, by host name."""
    services = (
        f"""
  {name}:
    <<: *node
    volumes: ["{name}:{_HOME}"]
    secrets: [{{source: {name}-key, target: key, uid: "1000", mode: 0400}}]
    deploy:
      endpoint_mode: dnsrr
      placement: {{constraints: [{_quote(f"node.hostname == {host}")}]}}
"""
        for name, host in placement.items()
    )
    return f"""\
# Written by `bqfl init --swarm`. Run seed-volumes.sh once before you deploy it.
version: "3.8"

{_NODE}

services:{"".join(services)}
volumes:
{_indent(2, (f"{name}: {{name: bqfl-{name}}}" for name in placement))}

secrets:
{_indent(2, (f"{name}-key: {{file: {name}/secret.key}}" for name in placement))}
"""


def render_seed_script(placement: Mapping[str, str]) -> str:
    return f"""\
#!/bin/sh
# Copies each home, without its key, into a volume on its host: over SSH, unless that is this one.
# A volume that already holds a home is left alone.
set -eu
cd "$(dirname "$0")"
here=$(docker info --format '{{{{.Name}}}}')

seed() (
    [ "$2" = "$here" ] || export DOCKER_HOST="ssh://$2"
    sed 's|^key_file = .*|key_file = "/run/secrets/key"|' "$1/node.toml" > "$1/swarm.toml"
    tar -c -C "$1" --exclude secret.key --exclude node.toml . |
        docker run --rm -i --network none -v "bqfl-$1:{_HOME}" -w {_HOME} \\
            --entrypoint sh "{_IMAGE}" -c '
                if [ -e node.toml ]; then cat > /dev/null
                else tar -x && mv swarm.toml node.toml; fi'
    rm "$1/swarm.toml"
    echo "$1 is in volume bqfl-$1 on $2"
)

{_indent(0, (f"seed {name} {shlex.quote(host)}" for name, host in placement.items()))}
"""


def _quote(text: str) -> str:
    """YAML reads JSON's strings, except for the pairs that stand for characters past U+FFFF."""
    return json.dumps(_escape(text), ensure_ascii=False)


def _escape(value: object) -> str:
    """Compose would read a lone $ as a variable."""
    text = shlex.join(value) if isinstance(value, tuple) else str(value)
    return text.replace("$", "$$")


def _indent(spaces: int, lines: Iterable[str]) -> str:
    return "\n".join(" " * spaces + line for line in lines)
