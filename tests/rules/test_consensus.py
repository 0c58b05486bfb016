"""One member of four (quorum three), against the lines of the Tendermint paper's Algorithm 1."""

from bqfl.ledger.consensus import Backed, Cast, Consensus

X, Y = b"x" * 32, b"y" * 32


def drain(consensus):
    casts = []
    while cast := consensus.next_vote():
        consensus.on_vote("me", *cast)
        casts.append(cast)
    return casts


def hear(consensus, voters, round, step, block):
    for voter in voters:
        consensus.on_vote(voter, round, step, block)
    return drain(consensus)


def end_round(consensus):
    hear(consensus, "abc", consensus.round, "precommit", None)
    consensus.on_timeout("precommit")
    drain(consensus)


def locked_on_x_in_round_1():
    consensus = Consensus("me", quorum=3, faulty_max=1)
    consensus.on_proposal(0, X)
    assert drain(consensus) == [Cast(0, "prevote", X)]
    assert hear(consensus, "ab", 0, "prevote", X) == [Cast(0, "precommit", X)]
    end_round(consensus)
    assert (consensus.round, consensus.get_lock()) == (1, Backed(0, X))
    return consensus


def test_line_49_a_quorum_of_precommits_decides_once_the_block_is_known():
    consensus = Consensus("me", 3, 1)
    hear(consensus, "abc", 0, "precommit", X)
    assert consensus.get_decision() is None
    consensus.on_proposal(0, X)
    assert consensus.get_decision() == Backed(0, X)


def test_line_23_a_lock_refuses_another_block():
    consensus = locked_on_x_in_round_1()
    consensus.on_proposal(1, Y)
    assert drain(consensus) == [Cast(1, "prevote", None)]
    assert consensus.get_block_to_repeat() == Backed(0, X)


def test_line_29_a_later_quorum_overrides_a_lock():
    consensus = locked_on_x_in_round_1()
    hear(consensus, "abc", 1, "prevote", Y)
    end_round(consensus)
    consensus.on_proposal(2, Y)
    assert drain(consensus) == [Cast(2, "prevote", Y)]


def test_line_34_split_prevotes_start_a_timer():
    consensus = Consensus("me", 3, 1)
    consensus.on_proposal(0, X)
    assert hear(consensus, "ab", 0, "prevote", None) == [Cast(0, "prevote", X)]
    assert consensus.get_timers() == ["prevote"]
    consensus.on_timeout("prevote")
    assert drain(consensus) == [Cast(0, "precommit", None)]


def test_line_47_nil_precommits_end_a_round_at_once_only_if_nobody_can_be_locked():
    consensus = Consensus("me", 3, 1)
    consensus.on_proposal(0, X)
    hear(consensus, "a", 0, "prevote", X)
    hear(consensus, "b", 0, "prevote", None)
    hear(consensus, "a", 0, "precommit", X)
    consensus.on_timeout("prevote")
    hear(consensus, "bc", 0, "precommit", None)
    assert (consensus.round, consensus.get_timers()) == (0, ["precommit"])
    assert not consensus.knows_every_lock()
    hear(consensus, "c", 0, "prevote", X)
    assert consensus.knows_every_lock()

    consensus = Consensus("me", 3, 1)
    hear(consensus, "abc", 0, "prevote", None)
    hear(consensus, "abc", 0, "precommit", None)
    assert consensus.round == 1


def test_line_55_one_member_cannot_drag_us_to_a_later_round_but_two_can():
    consensus = Consensus("me", 3, 1)
    consensus.on_seen("a", 10**9)
    assert consensus.round == 0
    consensus.on_seen("b", 7)
    assert consensus.round == 7
    assert drain(consensus) == [Cast(6, "prevote", None), Cast(6, "precommit", None)]


def test_replaying_its_own_votes_restores_the_round_and_the_lock():
    consensus = Consensus("me", 3, 1)
    for cast in [Cast(2, "prevote", X), Cast(2, "precommit", X), Cast(3, "prevote", None)]:
        consensus.on_vote("me", *cast)
    consensus.on_proposal(3, X)
    assert (consensus.round, consensus.get_lock(), drain(consensus)) == (3, Backed(2, X), [])


def test_line_38_only_a_precommit_locks():
    consensus = Consensus("me", 3, 1)
    consensus.on_proposal(0, X)
    assert (drain(consensus), consensus.get_lock()) == ([Cast(0, "prevote", X)], None)


def test_a_quorum_for_an_unknown_block_settles_nothing():
    consensus = Consensus("me", 3, 1)
    hear(consensus, "abc", 0, "prevote", X)
    assert not consensus.is_settled(0, "prevote", X)
    consensus.on_valid(X)
    assert consensus.is_settled(0, "prevote", X)


def test_a_member_that_may_not_vote_awaits_no_proposal():
    assert Consensus(None, 3, 1).get_timers() == []
