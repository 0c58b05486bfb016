from pathlib import Path
from typing import Any

import click
import msgspec

from bqfl.launcher.commands.options import PATH, json_option
from bqfl.launcher.commands.tables import print_json, print_table
from bqfl.launcher.errors import UserError
from bqfl.node.status.chains import StoredChain
from bqfl.node.status.explorer import (
    describe_block,
    describe_genesis,
    list_changes,
    summarise_blocks,
)

_LATEST_BLOCKS = 20


@click.command()
@click.argument("path", type=PATH)
@click.argument("height", type=click.IntRange(0), required=False)
@json_option
@click.option("--all", "lists_all", is_flag=True, help="List every kept block, as --json does.")
def chain(path: Path, height: int | None, as_json: bool, lists_all: bool) -> None:
    """List the latest blocks and the approved changes, or show the block at HEIGHT in full.

    Height 0 is genesis, with the fingerprint that all members should compare.
    """
    with StoredChain.longest(path) as stored:
        head = stored.get_tip().state.height
        if height is None:
            first = 1 if as_json or lists_all else head - _LATEST_BLOCKS + 1
            heights = range(max(first, stored.store.first_height), head + 1)
            (_stream_json if as_json else _print_list)(stored, heights)
        elif height > head:
            raise UserError(f"there is no block {height} yet; give a height from 0 to {head}")
        elif height == 0:
            (print_json if as_json else _print_genesis)(describe_genesis(stored))
        else:
            (print_json if as_json else _print_block)(describe_block(stored, height))


def _stream_json(stored: StoredChain, heights: range) -> None:
    click.echo(b'{"changes": %b, "blocks": [' % msgspec.json.encode(list_changes(stored)), nl=False)
    for index, block in enumerate(summarise_blocks(stored, heights)):
        click.echo(b"," * bool(index) + b"\n" + msgspec.json.encode(block), nl=False)
    click.echo("\n]}")


def _print_list(stored: StoredChain, heights: range) -> None:
    print_table(
        ("height", "task", "round", "hash", "miner", "accepted", "refused", "late", "validators"),
        (
            (
                *(block["height"], block["task"], block["round"], block["hash"][:12]),
                *(block["miner"], len(block["accepted"])),
                *(" ".join(block[key]) or "-" for key in ("refused", "late", "validators")),
            )
            for block in summarise_blocks(stored, heights)
        ),
    )
    for change in list_changes(stored):
        click.echo(f"approved in block {change['height']}: {change['change']}")
    if (first := stored.store.first_height) > 1:
        click.echo(f"{stored.home.path} holds the blocks from {first} on")


def _print_facts(facts: dict[str, Any], *keys: str) -> None:
    for key in keys:
        value = facts[key]
        text = ", ".join(value) if isinstance(value, list | tuple) else value
        click.echo(f"{key.replace('_', ' '):<14}{text}")
    click.echo()


def _print_genesis(genesis: dict[str, Any]) -> None:
    _print_facts(genesis, *(key for key in genesis if key != "members"))
    print_table(
        ("member", "role", "stake", "signing key"), (m.values() for m in genesis["members"])
    )


def _print_block(block: dict[str, Any]) -> None:
    keys = ["height", "hash", "parent", "task", "round", "model_hash"]
    keys += ["miner", "validators", "precommits"]
    _print_facts(block, *keys, *["transactions"] * bool(block["transactions"]))
    validators = block["validators"]
    print_table(
        ("update of", "standing", "loss", "score", *validators),
        (
            (
                *(update["worker"], update["standing"], f"{update['loss']:.3f}", update["score"]),
                *(update["marks"].get(validator, "-") for validator in validators),
            )
            for update in block["updates"]
        ),
    )
    for update in block["updates"]:
        if "reason" in update:
            refusers = ", ".join(update["refused_by"])
            click.echo(f"{update['worker']} was refused by {refusers}: {update['reason']}")
    rewards = ", ".join(f"{name} {amount:+}" for name, amount in block["rewards"].items())
    click.echo(f"\nrewards: {rewards or 'none'}")
