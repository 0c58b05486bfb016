import sys
from pathlib import Path

import click

from bqfl.launcher.commands.options import PATH, device_option
from bqfl.launcher.deploy.docker import render_one_node
from bqfl.launcher.deploy.service import Service
from bqfl.launcher.deploy.systemd import render_unit
from bqfl.launcher.errors import UserError
from bqfl.node.storage.home import Home
from bqfl.qnn.engine.backend import Device


@click.command()
@click.argument("home", type=PATH)
@click.option("--compose", is_flag=True, help="Print a Compose file for one container instead.")
@device_option
def service(home: Path, compose: bool, device: Device) -> None:
    """Print a systemd unit that keeps the node of HOME running.

    The node runs as the owner of HOME, starts with the machine, and restarts after a crash.

    \b
    Examples:
      bqfl service ada | sudo tee /etc/systemd/system/bqfl-ada.service
      sudo systemctl enable --now bqfl-ada
    \b
      bqfl service ada --compose > ada.yml
      docker compose -f ada.yml up --detach
    """
    if compose and device != "cpu":
        raise UserError("the image's JAX uses no GPU; drop --device, or --compose")
    found = Service.read(Home(home))
    text = render_one_node(found) if compose else render_unit(found, sys.executable, device)
    click.echo(text.encode(), nl=False)  # both read UTF-8, whatever the locale
