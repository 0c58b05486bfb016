import os
from pathlib import Path
from typing import Any

import click

from bqfl.launcher.commands.decisions import print_decisions
from bqfl.launcher.commands.options import (
    PATH,
    give_up_privacy_option,
    next_task_option,
    task_options,
)
from bqfl.launcher.deploy import docker, volumes
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.claims import claim
from bqfl.launcher.setup.continuation import Request, decide, describe_kept, prepare
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.disk import describe_bytes, estimate_home_bytes
from bqfl.launcher.setup.folder import RunFolder
from bqfl.launcher.setup.hosts import HTTP, on_loopback, parse_addresses, parse_assignments
from bqfl.launcher.setup.members import get_roles
from bqfl.launcher.setup.settings import TaskSettings, read_config
from bqfl.ledger.state import Chain
from bqfl.node.net.addresses import Address

_MOUNTED_TASK = Path("/task/task.toml")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--hosts", metavar="NAME=HOST:PORT,...", help="Where each node will run.")
@click.option("--compose", is_flag=True, help="Write only DIR/docker-compose.yml.")
@click.option("--swarm", metavar="HOST,...", help="Also write a Swarm stack; or NAME=HOST,...")
@click.option("--in-compose", is_flag=True, hidden=True)
@next_task_option
@give_up_privacy_option
@task_options()
def init(
    given: dict[str, Any],
    folder: Path,
    hosts: str | None,
    compose: bool,
    swarm: str | None,
    in_compose: bool,
    next_task: bool,
    give_up_privacy: bool,
) -> None:
    """Write a home for each node, to run on other machines.

    A home holds that node's key, its settings, genesis and its own data.
    Without --hosts, all nodes are set to run on this machine. For parties who should never see
    each other's keys or data, start from `bqfl card` instead.

    On a DIR that holds the homes already, a higher --rounds or --next-task writes the new files
    and each member's approval into them. The nodes make the change when they next run.

    \b
    Example:
      bqfl init lab --workers 2 --miners 1 --classes-per-worker 7 \\
          --hosts worker-0=ada:7400,worker-1=bob:7400,miner-0=cy:7400
    """
    if (hosts is not None) + compose + (swarm is not None) > 1:
        raise UserError("--hosts, --compose and --swarm each say where nodes run; give only one")
    target = RunFolder(click.get_current_context().with_resource(claim(folder)))
    if in_compose:
        given = (
            (read_config(_MOUNTED_TASK) if _MOUNTED_TASK.exists() else {})
            | given
            | {"observe": True}
        )
        if next_task:
            raise UserError("under Compose, set BQFL_TASK to the next task's number instead")
        number = volumes.read_task_number(target)
        if target.is_set_up:
            return click.echo(volumes.carry_on(target, given, number, print_decisions))
    if next_task or give_up_privacy or (target.is_set_up and "rounds" in given):
        if hosts is not None or compose or swarm is not None:
            raise UserError(
                "more rounds and the next task use the homes as they are; drop --hosts, --compose "
                "and --swarm, or choose a new or empty folder"
            )
        return _carry_on(target, decide(target, given, next_task, give_up_privacy))
    task = resolve(given)
    if compose:
        return _write_compose(folder, task, given)
    names = list(get_roles(task))
    placement = _place(swarm, names) if swarm is not None else {}
    if hosts is not None:
        addresses = parse_addresses(parse_assignments(hosts, names, "--hosts"))
    elif placement or in_compose:
        addresses = {name: Address(name, docker.PORT) for name in names}
    else:
        addresses = on_loopback(names, None)
    http = Address("*", HTTP.port) if in_compose or placement else HTTP
    extras = _render_swarm(placement) if placement else {}
    genesis = target.create(task, addresses, http, extras, tell=print_decisions)
    click.echo(f"made {len(names)} homes in {folder}, for chain {genesis.hash.hex()[:16]}")
    click.echo(
        f"each will need about {describe_bytes(estimate_home_bytes(Chain.start(genesis)))} of disk"
    )
    if placement:
        click.echo(
            f"next: sh {folder}/seed-volumes.sh && docker stack deploy -c {folder}/stack.yml bqfl"
        )
    elif hosts:
        click.echo("next: copy each home to its machine, and there run `bqfl node HOME`")
    elif not in_compose:
        click.echo(f"next: `bqfl node {folder / names[0]}` and so on, or `bqfl run --out {folder}`")
    return None


def _carry_on(target: RunFolder, request: Request) -> None:
    if request.is_next:
        click.echo(describe_kept(request))
    chain = prepare(target, request._replace(tell=print_decisions))
    click.echo(
        f"the homes in {target.path} are ready for task {chain.state.task_number} of chain "
        f"{chain.genesis.hash.hex()[:16]}, with {chain.task.rounds} rounds"
    )
    click.echo(f"each will need about {describe_bytes(estimate_home_bytes(chain))} more of disk")
    click.echo(f"next: run each home with `bqfl node HOME`, or `bqfl run --out {target.path}`")


def _render_swarm(placement: dict[str, str]) -> dict[str, str]:
    return {
        "stack.yml": docker.render_stack(placement),
        "seed-volumes.sh": docker.render_seed_script(placement),
    }


def _place(swarm: str, names: list[str]) -> dict[str, str]:
    machines = swarm.replace(",", " ").split()
    if "=" in swarm or not machines:
        return parse_assignments(swarm, names, "--swarm")
    return {name: machines[index % len(machines)] for index, name in enumerate(names)}


def _write_compose(folder: Path, task: TaskSettings, given: dict[str, Any]) -> None:
    path = folder / "docker-compose.yml"
    if path.exists():
        raise UserError(f"{path} exists; remove it, or choose another folder")
    installed_from = Path(__file__).resolve().parents[2]
    checkouts = [p for p in (installed_from, Path.cwd()) if (p / "Dockerfile").exists()]
    if not checkouts:
        raise UserError("Compose builds its image from the source; run this in a clone of BQFL")
    (folder / "task").mkdir(parents=True, exist_ok=True)
    source = os.path.relpath(checkouts[0].resolve(), folder.resolve())
    path.write_text(docker.render_compose(task, given, source))
    click.echo(f"wrote {path}; next: `docker compose up` in {folder}")
