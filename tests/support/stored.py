"""The archives in tests/stored, and the table that their whole runs were trained on."""

import shutil
from pathlib import Path

import numpy as np

from bqfl.launcher.setup.folder import RunFolder, with_addresses
from bqfl.launcher.setup.hosts import on_loopback

STORED = Path(__file__).parents[1] / "stored"


def unpack(name, path):
    """An archive of a whole run has it in `run`, with table.csv beside that."""
    shutil.unpack_archive(STORED / f"{name}.tar.gz", path, filter="data")
    return RunFolder(path / "run")


def move_to_free_ports(homes):
    """Peers that are not among `homes` are forgotten, so that nothing dials their old ports."""
    addresses = on_loopback([home.read_settings().name for home in homes], None)
    for home in homes:
        home.write_settings(with_addresses(home.read_settings(), addresses))


def write_table(path, header="x,y,kind", classes="ab", shift=0.0, seed=0):
    points = np.random.default_rng(seed).normal(shift, 1, (120, 2))
    rows = (
        f"{x + 4 * (i % 2):.2f},{y - 4 * (i % 2):.2f},{classes[i % 2]}"
        for i, (x, y) in enumerate(points)
    )
    Path(path).write_text("\n".join([header, *rows]) + "\n")
