"""One party's view of its chain, from its own home alone."""

import math
from pathlib import Path

from bqfl.launcher.deploy.handover import SharedTask
from bqfl.launcher.deploy.invitations import Invitation, find_starts
from bqfl.launcher.errors import UserError
from bqfl.ledger.errors import RuleError
from bqfl.ledger.proofs import MemberHistory
from bqfl.ledger.state import Chain
from bqfl.node.process.budget import Budget, read_budgets, read_own_plan
from bqfl.node.status.chains import StoredChain
from bqfl.node.storage.home import Home
from bqfl.node.storage.task_files import TaskFiles


class Party:
    """After an invitation or a rebuild, a home knows of changes that its store has yet to reach."""

    def __init__(self, path: Path) -> None:
        self.home = Home(path)
        self.settings, self.genesis = self.home.read_settings(), self.home.read_genesis()
        with StoredChain(self.home, self.genesis) as stored:
            self._tip = stored.get_tip()
            self.history = MemberHistory(self.genesis, stored.store.get_changes())
        try:
            self.history.extend(self.home.read_changes())
        except RuleError as error:
            raise UserError(f"cannot use {self.home.changes_path} ({error}); delete it") from error
        self.starts = find_starts(self.history)

    @property
    def task_number(self) -> int:
        return len(self.starts)

    @property
    def is_finished(self) -> bool:
        """With the latest task, as far as it knows."""
        return self._is_up_to_date and self._tip.is_finished

    @property
    def tip(self) -> Chain:
        if not self._is_up_to_date:
            raise UserError(
                f"{self.home.path} is behind its chain; let `bqfl node {self.home.path}` catch up"
            )
        return self._tip

    def get_files(self, number: int) -> TaskFiles:
        return self.home.get_task_files(number, self.starts[number - 1].plan_id)

    def read_task(self, number: int) -> SharedTask:
        plan = read_own_plan(self.home, self.genesis, self.starts[number - 1].plan_id)
        return SharedTask(plan, self.get_files(number).read_reference(plan.task))

    def read_budgets(self) -> list[Budget]:
        """If the next block ends the latest task."""
        blocks = self._tip.next_height - self.starts[-1].began_at if self.is_finished else math.inf
        return read_budgets(self.home, self.genesis, self.starts, blocks)

    def make_invitation(self) -> Invitation:
        held = [n for n in range(1, self.task_number) if self.get_files(n).reference_path.exists()]
        tasks = {number: self.read_task(number) for number in (*held, self.task_number)}
        known = self.settings.peers | {self.settings.name: self.settings.advertise}
        admitted = self.history.latest.admitted
        addresses = {name: text for name, text in known.items() if text and name in admitted}
        return Invitation(self.history, tasks, addresses)

    @property
    def _is_up_to_date(self) -> bool:
        return self._tip.state.epoch >= self.history.epoch


def read_tip(path: Path) -> Chain:
    """Of a home or a folder of homes, for a change to be approved on."""
    with StoredChain.longest(path) as stored:
        return Party(stored.home.path).tip
