"""Homes written by a release must open, whole, in every later one. Never regenerate these files.

Each archive holds one worker's home. Its key was made for this test, and guards nothing.
"""

import shutil
from pathlib import Path

import msgspec
import pytest

from bqfl.launcher.api import open_chain
from bqfl.launcher.audit import audit
from bqfl.node.storage.home import Home
from bqfl.node.storage.store import Store

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.gz"))


def test_there_is_an_archive_for_each_way_of_aggregating():
    assert {path.name.split(".")[0] for path in ARCHIVES} >= {"1-grad", "1-avg", "1-inf"}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_an_old_home_opens(tmp_path, archive):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    home = Home(tmp_path / "worker-0")
    expected = msgspec.json.decode((tmp_path / "expected.json").read_bytes())
    (finding,) = audit([home])
    assert (finding.problem, finding.height) == ("", expected["height"])

    genesis = home.read_genesis()
    assert home.read_identity().signing_key in {member.signing_key for member in genesis.members}
    with Store(home.store_path, is_writer=True) as store:
        assert store.load(genesis).state.head.hex() == expected["head"]
    with open_chain(home.path) as chain:
        chances = chain.predict(home.read_reference(genesis.task).inputs[:1]).probabilities[0]
    assert chances.tolist() == pytest.approx(expected["chances"], abs=1e-4)
