"""Runs a stage's writes on a branch, and again on another where each would read what it read the first time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from spark_ice.common.retry import retrying
from spark_ice.engine.catalyst.inputs import Inputs
from spark_ice.engine.loaded import LoadedTable
from spark_ice.errors import CommitConflict, PublishConflict, UsageError
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import Branch
from spark_ice.wap.calls import Action, action_of, analysis_of
from spark_ice.wap.record import Step
from spark_ice.wap.workspace import Workspace

_WRITE_ATTEMPTS = 8


@dataclass(frozen=True)
class Repeatable:
    """A write that this process can run again. `call` is its text, if it has one."""

    action: Action
    inputs: Sequence[Inputs] = ()
    call: Mapping[str, Any] | None = None


@dataclass
class Writes:
    """`held` has the writes of this process, by the number of their step.

    With `is_one_call`, no code of the user's runs between the write and its publish. A rerun may then read other tables
    as they are by then, since that is what the call would have done had it begun later.
    """

    workspace: Workspace
    held: dict[int, Repeatable] = field(default_factory=dict)
    is_one_call: bool = False

    def run(self, action: Action, branch: Branch, loaded: LoadedTable | None = None) -> int | None:
        space = self.workspace
        versions = chain([first := loaded or space.load()], iter(space.load, None))
        start = first.state.head(branch.name)

        def attempt() -> int | None:
            if (now := next(versions)).state.head(branch.name) != start:  # a write of several commits lost its second
                space.reset(branch, start)
                now = space.load()
            taken = action(Destination(space.table.engine, now, branch.name))
            return taken if isinstance(taken, int) else None

        try:
            return retrying(attempt, limit=_WRITE_ATTEMPTS)  # Iceberg gives up after a few, though the branch is ours
        except Exception as failure:
            if not isinstance(failure, CommitConflict):
                space.load()  # if the stage was taken away, that is the better error
            raise

    def obstacle(self) -> str | None:
        """Why the writes can't be run again; None if they can."""
        steps, engine = self.workspace.record.steps, self.workspace.table.engine
        if not steps or not all(index in self.held or step.call for index, step in enumerate(steps)):
            return "its writes can't be run again from here"
        if not all(step.means_the_same(engine.time_zone, engine.settings.of_values()) for step in steps):
            return "its writes can't be run again in another time zone or under other settings"
        inputs = [] if self.is_one_call else [found for write in self.held.values() for found in write.inputs]
        change = next(filter(None, (found.change(engine) for found in inputs)), None)
        return change and f"its writes can't be run again, since one reads {change}"

    def run_again(self, fork: Branch) -> None:
        try:
            for index, step in enumerate(self.workspace.record.steps):
                write = self.held.get(index) or Repeatable(action_of(step.call or {}), call=step.call)
                self._require_same_meaning(step, write, fork)
                self.run(write.action, fork)
            if why := self.obstacle():  # an input may have changed while it was being read
                raise UsageError(f"{why[0].upper()}{why[1:]}.")
        except UsageError as failure:
            name, table = self.workspace.record.name, self.workspace.table.name
            message = f"{fork.target} of {table} moved, and the stage {name!r} can't be run again."
            kept = f"{message} It is kept. {failure}"
            raise PublishConflict(kept, name, table=table, reason=f"{message} {failure}") from failure

    def _require_same_meaning(self, step: Step, write: Repeatable, fork: Branch) -> None:
        if step.meaning is None or write.call is None or self.is_one_call:
            return
        if analysis_of(write.call, replace(self.workspace.destination(), branch=fork.name)).meaning != step.meaning:
            raise UsageError(
                "A statement no longer means what it did: a temporary view was replaced, or a view, a variable, a"
                " function, a setting or a column that it uses has changed."
                f" It is: {str(write.call.get('sql', step.verb)).strip()[:200]}"
            )
