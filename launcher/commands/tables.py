"""Prints aligned columns and JSON."""

from collections.abc import Iterable, Sequence

import click
import msgspec
from tabulate import tabulate


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(tabulate(rows, titles, tablefmt="plain", disable_numparse=True))


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))
