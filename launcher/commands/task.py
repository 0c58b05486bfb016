"""How parties agree on more rounds, on the next task, and on later rules."""

from pathlib import Path
from typing import Any

import click

from bqfl.launcher.commands.decisions import print_decisions
from bqfl.launcher.commands.member import stand_behind
from bqfl.launcher.commands.options import (
    FILE,
    PATH,
    give_up_privacy_option,
    json_option,
    task_options,
)
from bqfl.launcher.commands.own_data import code_options, source_options
from bqfl.launcher.commands.parties import NOT_FOR_PARTIES
from bqfl.launcher.commands.tables import print_json, print_table
from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.party import Party, read_tip
from bqfl.launcher.deploy.proposals import Proposal, accept, load_proposal
from bqfl.launcher.deploy.shards import Source, describe_classes
from bqfl.launcher.deploy.task_words import describe_task
from bqfl.launcher.errors import UserError
from bqfl.launcher.setup.budgets import check_more_rounds, count_exposed
from bqfl.launcher.setup.changes import make_change
from bqfl.launcher.setup.defaults import resolve
from bqfl.launcher.setup.task_setup import TaskSetup
from bqfl.ledger.codec import sha256
from bqfl.ledger.genesis import CHAIN_FORMAT
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import find_homes
from bqfl.qnn.data.limits import show_shape
from bqfl.qnn.data.overlap import Rows
from bqfl.qnn.data.published import NAMES


@click.group()
def task() -> None:
    """Agree on the next task, or on more rounds, with the same keys and stakes.

    One party runs `propose` and sends the file to all. Each reads it with `show`, and runs
    `approve` on its own home. The task begins once a quorum has approved it.
    """


@task.command()
@click.argument("home", type=PATH)
@click.option("--out", type=PATH, required=True, help="The proposal to write.")
@click.option("--share-own-samples", is_flag=True, help="Even if --data holds this home's samples.")
@task_options(without=(*NOT_FOR_PARTIES, "byzantine"))
def propose(given: dict[str, Any], home: Path, out: Path, share_own_samples: bool) -> None:
    """Write the next task as a file, for every member to read and approve.

    Without --data it keeps the current task's classes and shared samples. With it, a part of that
    data goes into the file, so name only data that all may see. Any other setting that you leave
    out has its default.
    """
    party = Party(home)
    chain, kept, last = party.tip, None, None
    if "data" not in given:
        if "ignore" in given:
            raise UserError("--ignore goes with a table; give --data too, or drop it")
        if "classes" in given:
            raise UserError("--classes goes with a named data set; give --data too, or drop it")
        current = party.read_task(party.task_number)
        kept = current.form.make_dataset(current.reference, current.reference)
        last = current.spec
    members = {
        "workers": len(chain.workers),
        "miners": len(chain.members) - len(chain.workers),
        "byzantine": chain.genesis.byzantine,
    }
    setup = TaskSetup(resolve(given | members), kept, last=last, tell=print_decisions)
    if not (kept or share_own_samples or setup.task.data.lower() in NAMES):
        budgets, rows = party.read_budgets(), Rows.of(setup.reference.inputs, setup.spec)
        if count := count_exposed(budgets, budgets, rows):
            raise UserError(
                f"the proposal would show every member {count} of your own samples, from "
                f"{setup.task.data}; leave out --data to keep the current shared samples, name "
                "data that all may see, or give --share-own-samples"
            )
    make_change(chain, plan=setup.plan)
    shared, number = SharedTask(setup.plan, setup.reference), party.task_number + 1
    proposal = Proposal(party.genesis.hash, party.settings.name, number, chain.plan.task, shared)
    proposal.save(out)
    _show(proposal)
    origin = "the current task's" if kept else f"from {setup.task.data}"
    click.echo(
        f"\n{out} holds {len(shared.reference.labels):,} samples ({origin}) that every member can "
        f"read. Send it to all.\nEach member, you too, then runs `bqfl task approve HOME {out}`."
    )


@task.command()
@click.argument("file", type=FILE)
def show(file: Path) -> None:
    """Say what a proposal is, and what it would change."""
    _show(load_proposal(file))


def _show(proposal: Proposal) -> None:
    shared, chain = proposal.task, proposal.chain.hex()[:16]
    now, then = describe_task(proposal.follows), describe_task(shared.plan.task)
    rows = [("", name, text) for name, text in then.items()]
    for index, (_, name, text) in reversed(list(enumerate(rows))):
        if text != now[name]:
            rows[index : index + 1] = ("*", name, text), ("", "", f"(was {now[name]})")
    parameters, inputs = shared.plan.parameters, shared.reference.inputs
    click.echo(f"task {proposal.number} for chain {chain}, proposed by {proposal.proposer}")
    for mark, name, text in rows:
        click.echo(f"{mark:1} {name:15} {text}")
    click.echo(
        f"A * marks what differs from task {proposal.number - 1}.\n"
        f"It starts from model {sha256(parameters).hex()[:16]}, of {len(parameters) // 4:,} "
        f"parameters.\nIts shared samples have {show_shape(inputs.shape[1:])} values each; by "
        f"class, {describe_classes(shared.reference, shared.spec)}.\n"
        f"fingerprint {shared.plan_id.digest.hex()}"
    )


@task.command()
@click.argument("home", type=PATH)
@click.argument("file", type=FILE)
@source_options
@code_options
@give_up_privacy_option
def approve(
    home: Path, file: Path, source: Source | None, code: dict[str, Path], give_up_privacy: bool
) -> None:
    """Approve a proposal, and give HOME the task's files.

    Without --data, a worker keeps its present samples. Once the task has begun, this only supplies
    the files, to a member that lacked them. Compare the fingerprint with the other members first.
    """
    party, proposal = Party(home), load_proposal(file)
    change, lines = accept(party, proposal, source, code, give_up_privacy)
    click.echo("\n".join([*lines, f"fingerprint {proposal.task.plan_id.digest.hex()}"]))
    name = party.settings.name
    if not change:
        click.echo(f"task {proposal.number} has begun, and {name} now has its files")
    elif name not in (chain := party.tip).members:
        click.echo(f"{name} has no vote, but has the task's files for when it begins")
    else:
        if not chain.is_finished:
            click.echo(
                f"this ends task {party.task_number} early: it has trained {chain.state.round} of "
                f"{chain.task.rounds} rounds"
            )
        stand_behind([party.home], chain, change)


@task.command()
@click.argument("path", type=PATH)
@click.option(
    "--rounds", type=click.IntRange(1, 10**7), required=True, metavar="N", help="In all, not more."
)
def extend(path: Path, rounds: int) -> None:
    """Approve more rounds for the current task. A quorum must give the same number."""
    chain = read_tip(path)
    if rounds == chain.state.rounds:  # a quorum was quicker
        click.echo(f"the task has been lengthened to {rounds} rounds already")
        return
    if rounds <= chain.task.rounds:
        raise UserError(
            f"the task has {chain.task.rounds} rounds, and --rounds counts from its start; "
            "give a greater number"
        )
    check_more_rounds(chain, rounds)
    stand_behind(find_homes(path), chain, make_change(chain, rounds=rounds))


@click.command()
@click.argument("path", type=PATH)
def upgrade(path: Path) -> None:
    """Approve moving the chain to the latest rules.

    Every member needs this release first. The rules change once a quorum has approved.
    """
    chain = read_tip(path)
    if chain.state.rules == CHAIN_FORMAT:
        click.echo(f"the chain has version {CHAIN_FORMAT} of the rules, which is the latest")
    else:
        stand_behind(find_homes(path), chain, make_change(chain))


@task.command(name="list")
@click.argument("path", type=PATH)
@json_option
def list_tasks(path: Path, as_json: bool) -> None:
    """List the chain's tasks, with the fingerprint and the model of each."""
    with StoredChain.longest(path) as latest:
        home, count = latest.home, latest.task_number
    rows = []
    for number in range(1, count + 1):
        with StoredChain(home, task=number) as stored:
            end, spec = stored.get_end(), stored.spec
            fingerprint = stored.plan_id.digest if stored.plan_id else stored.genesis.hash
        unfinished = "training" if number == count else "ended early"
        rows.append(
            {
                "task": number,
                "state": "finished" if end.is_finished else unfinished,
                "round": end.state.round,
                "rounds": end.task.rounds,
                "height": end.state.height,
                "strategy": spec.strategy_name,
                "classes": len(spec.classes),
                "epsilon": spec.privacy and spec.privacy.epsilon,
                "fingerprint": fingerprint.hex()[: None if as_json else 16],
                "model": end.model_hash.hex()[: None if as_json else 16],
            }
        )
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), (["-" if v is None else v for v in r.values()] for r in rows))
