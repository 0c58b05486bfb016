"""`bqfl verify` against altered chains. The forger here holds every member's key."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from bqfl.launcher.audit import audit
from bqfl.ledger.codec import sha256
from bqfl.ledger.records import Header, Update, Verdict, Vote
from bqfl.ledger.signing import read
from bqfl.node.core.events import Writes
from bqfl.node.storage.store import Store
from tests.support import blocks
from tests.support.clusters import bqfl, make_toy_cluster

ALTERED_HEIGHT = 3


def resign(chain, signed, kind, **changes):
    return blocks.signer(chain, signed.signer).sign(replace(read(signed, kind), **changes)).signed


def with_header(chain, block, **changes):
    """The miner signs the change, and a quorum votes for it."""
    return blocks.certify(
        chain, replace(block, header=resign(chain, block.header, Header, **changes))
    )


def parameter(chain, commit):
    return replace(commit, block=replace(commit.block, parameters=bytes(16)))


def parameter_signed(chain, commit):
    return with_header(chain, parameter(chain, commit).block, model_hash=sha256(bytes(16)))


def update(chain, commit):
    first, *rest = commit.block.updates
    forged = replace(first, body=resign(chain, first, Update, values=bytes(16)).body)
    outcome, *others = read(commit.block.header, Header).outcomes
    outcomes = (replace(outcome, update=forged.digest()), *others)
    return with_header(chain, replace(commit.block, updates=(forged, *rest)), outcomes=outcomes)


def update_dropped(chain, commit):
    return replace(commit, block=replace(commit.block, updates=commit.block.updates[1:]))


def verdict(chain, commit):
    first, *rest = read(commit.block.header, Header).verdicts
    forged = replace(first, body=resign(chain, first, Verdict, marks=()).body)
    return with_header(chain, commit.block, verdicts=(forged, *rest))


def verdict_of_the_unelected(chain, commit):
    outsider = min(set(chain.members) - set(chain.election.validators))
    verdicts = read(commit.block.header, Header).verdicts
    extra = blocks.signer(chain, outsider).sign(read(verdicts[0], Verdict)).signed
    return with_header(
        chain, commit.block, verdicts=tuple(sorted((*verdicts, extra), key=lambda v: v.signer))
    )


def outcome(chain, commit):
    first, *rest = read(commit.block.header, Header).outcomes
    return with_header(chain, commit.block, outcomes=(replace(first, standing="refused"), *rest))


def election(chain, commit):
    swapped = replace(chain.election, validators=chain.election.validators[::-1])
    return with_header(chain, commit.block, election=swapped)


def miner(chain, commit):
    usurper = blocks.signer(chain, chain.get_proposer(1))
    header = usurper.sign(read(commit.block.header, Header)).signed
    return blocks.certify(chain, replace(commit.block, header=header))


def reward(chain, commit):
    return with_header(chain, commit.block, rewards=((commit.block.header.signer, 1000),))


def vote(chain, commit):
    first, *rest = commit.precommits
    return replace(commit, precommits=(replace(first, signature=bytes(64)), *rest))


def vote_missing(chain, commit):
    return replace(commit, precommits=commit.precommits[1:])


def vote_repeated(chain, commit):
    return replace(commit, precommits=(commit.precommits[1], *commit.precommits[1:]))


def vote_of_another_step(chain, commit):
    return replace(
        commit, precommits=tuple(resign(chain, v, Vote, step="prevote") for v in commit.precommits)
    )


def fork(chain, commit):
    return blocks.certify(chain, blocks.execute(chain, score=lambda *_: 800).block)


def write_chains(path, alter=None):
    homes = make_toy_cluster(path).homes
    chain = blocks.start()
    for height in range(1, 6):
        executed = blocks.execute(chain)
        commit = blocks.certify(chain, executed.block)
        for name, home in homes.items():
            is_altered = alter and (name, height) == ("worker-5", ALTERED_HEIGHT)
            with Store(home.store_path, is_writer=True) as store:
                store.write(
                    Writes(
                        commits=[alter(chain, commit) if is_altered else commit],
                        state=executed.chain.state,
                    )
                )
        chain = executed.chain
    return homes


@pytest.mark.parametrize(
    ("alter", "complaint"),
    [
        (parameter, "parameters are not the aggregate"),
        (parameter_signed, "model hash"),
        (update, "update of worker-0 has a bad signature"),
        (update_dropped, "outcomes"),
        (verdict, "verdict of"),
        (verdict_of_the_unelected, "not an elected validator"),
        (outcome, "outcomes"),
        (election, "election"),
        (miner, "election did not choose"),
        (reward, "rewards"),
        (vote, "vote of miner-0 has a bad signature"),
        (vote_missing, "quorum"),
        (vote_repeated, "quorum"),
        (vote_of_another_step, "not a precommit"),
    ],
)
def test_a_change_is_found_and_its_height_named(tmp_path, alter, complaint):
    homes = write_chains(tmp_path, alter)
    for group in ([homes["worker-5"]], list(homes.values())):
        (failed,) = [finding for finding in audit(group) if finding.problem]
        assert failed.home == homes["worker-5"]
        assert (
            failed.problem.startswith(f"height {ALTERED_HEIGHT}: ") and complaint in failed.problem
        )


def test_homes_that_disagree(tmp_path):
    write_chains(tmp_path, fork)
    result = bqfl("verify", tmp_path)
    assert result.returncode == 1
    assert "miner-0: FAILED: height 3: other homes hold another block" in result.stdout
    assert "worker-5, valid up to height 3" in result.stdout
    assert "miner-0, valid up to height 5" in result.stdout


def test_a_byte_changed_on_disk(tmp_path):
    home = write_chains(tmp_path)["miner-0"]
    assert bqfl("verify", tmp_path).returncode == 0
    with closing(sqlite3.connect(home.store_path)) as database, database:
        database.execute("UPDATE blocks SET parameters = zeroblob(22) WHERE height = 2")
    assert audit([home])[0].problem.startswith("height 2: ")


def test_a_stored_state_that_the_blocks_do_not_give(tmp_path):
    home = write_chains(tmp_path)["miner-0"]
    with Store(home.store_path, is_writer=True) as store:
        store.write(Writes(state=replace(store.get_state(), reputations={})))
    assert "height 5: its stored state" in audit([home])[0].problem
