import click

from bqfl.launcher.setup.decisions import describe_data
from bqfl.qnn.data.samples import Dataset


def print_decisions(dataset: Dataset) -> None:
    for line in describe_data(dataset):
        click.echo(line)
    for warning in dataset.warnings:
        click.echo(f"warning: {warning}", err=True)
