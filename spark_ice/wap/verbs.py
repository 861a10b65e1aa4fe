"""The writes that a stage takes. Each notes what it read, which decides later whether it can be replayed."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar, cast

from pyspark.sql import Column, DataFrame
from typing_extensions import Unpack

from spark_ice.clauses import UPSERT, Clause
from spark_ice.common.options import public
from spark_ice.common.retry import retrying
from spark_ice.engine.catalyst.analysis import as_sql, facts, statement
from spark_ice.engine.catalyst.relations import reads
from spark_ice.engine.jvm.evolve import Evolution, evolve
from spark_ice.engine.jvm.scans import read_snapshot
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import view
from spark_ice.errors import CommitConflict, PublishConflict, UsageError
from spark_ice.iceberg.state import now_ms
from spark_ice.names import fill, mentions, pick_columns, quote, split
from spark_ice.operations import evolution, writes
from spark_ice.operations.merge import merge
from spark_ice.operations.writes import Destination
from spark_ice.publish.branch import Branch
from spark_ice.wap.calls import Action, action_of, leads_to, on_todays_views, sql_of
from spark_ice.wap.record import Step
from spark_ice.wap.result import PublishResult
from spark_ice.wap.workspace import Workspace

_WRITE_ATTEMPTS = 8
Method = TypeVar("Method", bound=Callable[..., Any])


def _in_turn(method: Method) -> Method:
    """Threads may share a stage. Their writes go one after the other."""

    @functools.wraps(method)
    def locked(self: Verbs, *args: Any, **options: Any) -> Any:
        with self._turn:
            return method(self, *args, **options)

    return cast(Method, locked)


@public
class Verbs:
    def __init__(self, workspace: Workspace, *, fresh: bool) -> None:
        self._workspace, self._fresh, self._turn = workspace, fresh, threading.RLock()
        self._result: PublishResult | None = None
        self._in_block = False
        self._was_read = False
        self._actions: dict[int, Action] = {}

    @_in_turn
    def append(self, rows: DataFrame, *, evolve: bool = False) -> None:
        """Add rows, in a commit to the stage's branch.

        Columns match by name; one that the rows lack is null. `evolve` first adds and widens the table's columns.
        """
        self._make_room(rows, evolve)
        self.apply(Step("append", "nothing"), lambda to: writes.append(to, rows), [rows])

    @_in_turn
    def merge(
        self,
        rows: DataFrame,
        keys: str | Sequence[str],
        *,
        clauses: Sequence[Clause] = UPSERT,
        sequence_by: str | Sequence[str] = (),
        immutable: str | Sequence[str] = (),
        evolve: bool = False,
    ) -> None:
        """Update the rows that have these keys and insert the others, or do what `clauses` say. Null keys match.

        A key that repeats in `rows` is an error, unless `sequence_by` tells which row is the newest. Name in
        `immutable` the columns that never change for a key, such as a partition's day, and fewer files are read.
        It is a commit to the stage's branch.
        """
        self._make_room(rows, evolve)
        if self._is_live():
            keys = pick_columns(keys, self._workspace.load().state.columns, self._workspace.table.name)
            step = Step("merge", "keys" if tuple(clauses) == UPSERT else "anything", keys=keys)
            step = replace(step, deletes=any(clause.action == "DELETE" for clause in clauses))
            self.apply(step, lambda to: merge(to, rows, keys, clauses, sequence_by, immutable), [rows])

    def delete(self, where: str | Column) -> None:
        """Delete the rows that match, in a commit to the stage's branch."""
        self._stated("delete", where=where)

    def update(self, values: Mapping[str, str | Column], where: str | Column | None = None) -> None:
        """Set columns to SQL expressions, in a commit to the stage's branch.

        stage.update({"status": "'void'"}, where="total < 0")
        """
        self._stated("update", values=values, where=where)

    @_in_turn
    def overwrite(self, rows: DataFrame, where: str | Column | None = None) -> None:
        """Replace the rows that match `where`, or all rows, in commits to the stage's branch.

        A new row that does not match `where` is an error.
        """
        if self._is_live():
            text = None if where is None else as_sql(self._workspace.destination().empty, where)
            self.apply(self._reading("overwrite", text)[0], lambda to: writes.overwrite(to, rows, text), [rows])

    def overwrite_partitions(self, rows: DataFrame) -> None:
        """Replace the partitions that the rows fall into, in a commit to the stage's branch."""
        self.apply(Step("overwrite", "anything"), lambda to: writes.overwrite_partitions(to, rows), [rows])

    @_in_turn
    def sql(self, text: str) -> DataFrame | None:
        """Commit an INSERT, UPDATE, DELETE or MERGE to `{table}`, which stands for the stage's branch.

        A query commits nothing, and returns its rows.
        """
        table, branch = self._workspace.table, self._workspace.record.branch
        if not self._is_live():
            on_target = fill(text, table=table.name.sql)
            return table.engine.sql(on_target) if statement(table.engine, on_target).is_query else None
        to = self._workspace.destination()
        filled = fill(text, table=to.sql)
        parsed = statement(table.engine, filled)
        if parsed.is_query:
            self._was_read = True
            pinned = read_snapshot(table.engine, to.table, to.table.state.head(to.branch))  # later writes don't show
            return table.engine.sql(fill(text, table=view("stage")), {"stage": pinned})
        if parsed.target != split(to.sql):
            raise UsageError(
                f"A stage runs only queries, and INSERT, UPDATE, DELETE or MERGE on {{table}}. This would bypass the"
                f" audits of {table.name}, and was not run. To change columns use stage.evolve(): {text.strip()[:200]}"
            )
        if parsed.evolves:
            raise UsageError(f"This may change the schema of {table.name}. Use stage.merge(..., evolve=True) for that.")
        blind = parsed.appends and filled.count(branch.name) == 1 and not any(leads_to(to, n) for n in parsed.others)
        step = Step(
            "append" if parsed.appends else "sql", "nothing" if blind else "anything", zone=table.engine.time_zone
        )
        step = replace(step, deletes=not parsed.appends and mentions(text, "delete"))
        self._call(step, {"sql": text}, self_contained=not parsed.others)
        return None

    @_in_turn
    def evolve(self, **changes: Unpack[evolution.Changes]) -> None:
        """Change the schema, with the arguments of `Table.evolve`.

        That is committed at once, for every branch and for good.
        """
        if self._is_live():
            engine, columns = self._workspace.table.engine, self._workspace.load().state.columns
            self._evolve(evolution.requested(engine, columns, **changes))

    @_in_turn
    def apply(self, step: Step, action: Action, inputs: Sequence[DataFrame] = ()) -> None:
        """Commit any write to the stage's branch. It may be called again, on another branch, if the target moves.

        That is not done if one of the `inputs` reads this table: a DataFrame may stay at an older snapshot.
        """
        if not self._is_live():
            return
        space = self._workspace
        loaded = space.load()
        self._require_finished()
        space.notice_outside_writes(loaded.state)
        if self._was_read or any(reads(space.table.engine, rows, loaded) for rows in inputs):
            step = replace(step, reads="anything", call=None)
        else:
            self._actions[len(space.record.steps)] = action
        before = space.record
        space.update(state="writing", audited=None, report=None, written_ms=before.written_ms or now_ms())
        if before.state != "writing":
            space.save()
        try:
            self._run(action, space.record.branch, loaded if before.state == "writing" else None)
        except BaseException:
            self._actions.pop(len(before.steps), None)
            space.take_back(before)
            raise
        space.update(steps=(*before.steps, step), head=space.table.load().state.head(before.branch.name))
        if not self._in_block:
            space.update(state="written")
            space.save()

    def _run(self, action: Action, branch: Branch, loaded: LoadedTable | None = None) -> None:
        space = self._workspace
        versions = chain([first := loaded or space.load()], iter(space.load, None))
        start = first.state.head(branch.name)

        def attempt() -> None:
            if (now := next(versions)).state.head(branch.name) != start:  # a write of several commits lost its second
                space.reset(branch, start)
                now = space.load()
            action(Destination(space.table.engine, now, branch.name))

        try:
            retrying(attempt, limit=_WRITE_ATTEMPTS)  # Iceberg gives up after a few, though the branch is ours alone
        except Exception as failure:
            if not isinstance(failure, CommitConflict):
                space.load()  # if the stage was taken away, that is the better error
            raise

    def _rerun(self, fork: Branch | None) -> bool:
        """Run every write again on `fork`; with None, only say whether that can be done."""
        steps = self._workspace.record.steps
        if not steps or not all(index in self._actions or step.call for index, step in enumerate(steps)):
            return False
        if any(step.zone not in (None, self._workspace.table.engine.time_zone) for step in steps):
            return False
        for index, step in enumerate(steps if fork else ()):
            assert fork is not None
            try:
                self._run(self._actions.get(index) or action_of(step.call or {}), fork)
            except UsageError as failure:
                name, table = self._workspace.record.name, self._workspace.table.name
                message = f"{fork.target} of {table} moved, and the stage {name!r} can't be run again."
                kept = f"{message} It is kept. {failure}"
                raise PublishConflict(kept, name, table=table, reason=f"{message} {failure}") from failure
        return True

    @_in_turn
    def _stated(self, verb: str, where: str | Column | None, values: Mapping[str, str | Column] | None = None) -> None:
        if not self._is_live():
            return
        if verb == "delete" and where is None:
            raise UsageError("delete needs a condition. To delete every row, pass 'true'.")
        shape = self._workspace.destination().empty
        text = None if where is None else as_sql(shape, where)
        texts = {name: as_sql(shape, value) for name, value in (values or {}).items()}
        step, row_only = self._reading(verb, text, list(texts.values()))
        self._call(step, {verb: {"where": text, "values": texts}}, self_contained=row_only)

    def _call(self, step: Step, call: Mapping[str, Any], *, self_contained: bool) -> None:
        """A write that reads other tables is not stored: in another process, later, they may hold other rows."""
        if self_contained:
            self.apply(replace(step, call=call), action_of(call))
        else:
            engine = self._workspace.table.engine
            views = [engine.table(quote(*name)) for name in engine.temp_views() if mentions(sql_of(call), name[-1])]
            self.apply(step, on_todays_views(engine, action_of(call)), views)

    def _reading(self, verb: str, where: str | None, values: Sequence[str] = ()) -> tuple[Step, bool]:
        """The step, and whether its expressions depend on the row alone."""
        if where is None and not values:
            return Step(verb, "anything"), True
        engine = self._workspace.table.engine
        found = facts(engine, self._workspace.destination().empty, [where or "true", *values])
        step = Step(verb, "where", where) if where is not None and found.row_only else Step(verb, "anything")
        return replace(step, zone=engine.time_zone if found.uses_time_zone else None), found.row_only

    def _make_room(self, rows: DataFrame, wanted: bool) -> None:
        if wanted and self._is_live():
            to = self._workspace.destination()
            self._evolve(evolution.to_hold(to.empty.schema, to.engine.adopt(rows).schema))

    def _evolve(self, change: Evolution) -> None:
        space = self._workspace
        if not (words := evolution.describe(change)):
            return
        if not space.record.allow_schema_change:
            raise UsageError(
                f"This would change the schema of {space.table.name} ({', '.join(words)}), for main too and even if an"
                " audit then fails. Nothing was changed. Pass allow_schema_change=True to wap() to accept that."
            )
        evolve(space.table.engine, space.load(), change)
        space.update(schema_changes=(*space.record.schema_changes, *words), audited=None)
        space.save()

    def _require_finished(self) -> None:
        record = self._workspace.record
        if record.state == "writing" and not (self._fresh or self._in_block):
            raise UsageError(
                f"The stage {record.name!r} of {self._workspace.table.name} is still being written by {record.owner},"
                " or that job died halfway. Nothing was published. Wait for it, or run it again."
            )

    def _is_live(self) -> bool:
        if self._result is not None and not self._result.already_published:
            raise UsageError(f"The stage {self._workspace.record.name!r} is closed. Open a new one to write more.")
        return self._result is None
