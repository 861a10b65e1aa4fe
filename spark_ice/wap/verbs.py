"""The writes that a stage takes. Each notes what it read, which decides later whether it can be replayed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame

from spark_ice.engine.evolve import Evolution, evolve
from spark_ice.engine.expressions import as_sql, facts, statement
from spark_ice.engine.handle import attempts
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.scans import read_snapshot
from spark_ice.errors import CommitConflict, PublishConflict, UsageError
from spark_ice.metadata.state import now_ms
from spark_ice.names import fill, pick_columns, split
from spark_ice.publish.branch import Branch
from spark_ice.tables import evolution, writes
from spark_ice.tables.clauses import UPSERT, Clause
from spark_ice.tables.merge import merge
from spark_ice.tables.writes import Destination
from spark_ice.wap.record import Step
from spark_ice.wap.result import PublishResult
from spark_ice.wap.workspace import Workspace

Action = Callable[[Destination], None]
_WRITE_ATTEMPTS = 8


class Verbs:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._result: PublishResult | None = None
        self._in_block = False
        self._was_read = False
        self._actions: dict[int, Action] = {}

    def append(self, rows: DataFrame, *, evolve: bool = False) -> None:
        """Add rows. Columns match by name; one that the rows lack is null. `evolve` adds and widens columns."""
        self._make_room(rows, evolve)
        self.apply(Step("append", "nothing"), lambda to: writes.append(to, rows))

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
        """
        self._make_room(rows, evolve)
        if self._is_live():
            keys = pick_columns(keys, self._workspace.load().state.columns, self._workspace.table.name)
            step = Step("merge", "keys" if tuple(clauses) == UPSERT else "anything", keys=keys)
            self.apply(step, lambda to: merge(to, rows, keys, clauses, sequence_by, immutable))

    def delete(self, where: str | Column) -> None:
        self._stated("delete", where=where)

    def update(self, values: Mapping[str, str | Column], where: str | Column | None = None) -> None:
        """Set columns to SQL expressions: `stage.update({"status": "'void'"}, where="total < 0")`."""
        self._stated("update", values=values, where=where)

    def overwrite(self, rows: DataFrame, where: str | Column | None = None) -> None:
        """Replace the rows that match `where`, or all rows. A new row that does not match it is an error."""
        if self._is_live():
            text = None if where is None else as_sql(self._workspace.destination().empty, where)
            self.apply(self._reading("overwrite", text), lambda to: writes.overwrite(to, rows, text))

    def overwrite_partitions(self, rows: DataFrame) -> None:
        """Replace the partitions that the rows fall into."""
        self.apply(Step("overwrite", "anything"), lambda to: writes.overwrite_partitions(to, rows))

    def sql(self, text: str) -> DataFrame | None:
        """Run an INSERT, UPDATE, DELETE or MERGE on `{table}`, which stands for the stage; or return a query's rows."""
        table, branch = self._workspace.table, self._workspace.record.branch
        if not self._is_live():
            on_target = fill(text, table=table.name.sql)
            return table.engine.sql(on_target) if statement(table.engine, on_target).is_query else None
        to = self._workspace.destination()
        filled = fill(text, table=to.sql)
        parsed = statement(table.engine, filled)
        if parsed.is_query:
            self._was_read = True
            return table.engine.sql(filled)
        if parsed.target != split(to.sql):
            raise UsageError(
                f"A stage runs only queries, and INSERT, UPDATE, DELETE or MERGE on {{table}}. This would bypass the"
                f" audits of {table.name}, and was not run. To change columns use stage.evolve(): {text.strip()[:200]}"
            )
        blind = (
            parsed.appends
            and filled.count(branch.name) == 1
            and table.name.name.lower() not in text.lower().replace("{table}", "")
        )
        step = Step("append" if parsed.appends else "sql", "nothing" if blind else "anything", call={"sql": text})
        self.apply(step, _action(step))
        return None

    def evolve(self, **changes: Any) -> None:
        """Change the schema, with the arguments of `Table.evolve`. That is at once, for every branch and for good."""
        if self._is_live():
            engine, columns = self._workspace.table.engine, self._workspace.load().state.columns
            self._evolve(evolution.requested(engine, columns, **changes))

    def apply(self, step: Step, action: Action) -> None:
        """Run any write on the stage's branch. It may be called again, on another branch, if the target moves."""
        if not self._is_live():
            return
        space = self._workspace
        loaded = space.load()
        space.notice_outside_writes(loaded.state)
        if self._was_read:  # the write may carry rows of the old branch, which a rerun would bring back stale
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
        loaded = loaded or space.load()
        start = loaded.state.head(branch.name)
        for last in attempts(_WRITE_ATTEMPTS):
            try:
                action(Destination(space.table.engine, loaded, branch.name))
                return
            except CommitConflict as conflict:  # Iceberg gives up after a few tries, though the branch is ours alone
                if last or isinstance(conflict, PublishConflict):
                    raise
                if space.load().state.head(branch.name) != start:  # a write of several commits lost its second
                    space.reset(branch, start)
                loaded = space.load()
            except Exception:
                space.load()  # if the stage was taken away, that is the better error
                raise

    def _rerun(self, fork: Branch | None) -> bool:
        """Run every write again on `fork`; with None, only say whether that can be done."""
        steps = self._workspace.record.steps
        if not steps or not all(index in self._actions or step.call for index, step in enumerate(steps)):
            return False
        for index, step in enumerate(steps if fork else ()):
            assert fork is not None
            try:
                self._run(self._actions.get(index) or _action(step), fork)
            except UsageError as failure:
                name, table = self._workspace.record.name, self._workspace.table.name
                message = f"{fork.target} of {table} moved, and the stage {name!r} can't be run again. It is kept."
                raise PublishConflict(f"{message} {failure}", name) from failure
        return True

    def _stated(self, verb: str, where: str | Column | None, values: Mapping[str, str | Column] | None = None) -> None:
        if not self._is_live():
            return
        if verb == "delete" and where is None:
            raise UsageError("delete needs a condition. To delete every row, pass 'true'.")
        shape = self._workspace.destination().empty
        text = None if where is None else as_sql(shape, where)
        texts = {name: as_sql(shape, value) for name, value in (values or {}).items()}
        step = replace(self._reading(verb, text, list(texts.values())), call={verb: {"where": text, "values": texts}})
        self.apply(step, _action(step))

    def _reading(self, verb: str, where: str | None, values: Sequence[str] = ()) -> Step:
        table = self._workspace.table
        shape = read_snapshot(table.engine, self._workspace.load(), None)
        if where is not None and facts(table.engine, shape, [where, *values]).row_only:
            return Step(verb, "where", where)
        return Step(verb, "anything")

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

    def _is_live(self) -> bool:
        if self._result is not None and not self._result.already_published:
            raise UsageError(f"The stage {self._workspace.record.name!r} is closed. Open a new one to write more.")
        return self._result is None


def _action(step: Step) -> Action:
    """The write that a step's stored call describes."""
    assert step.call is not None
    ((verb, arguments),) = step.call.items()

    def run(to: Destination) -> None:
        if verb == "sql":
            if "update" in arguments.lower():
                to.require_row_level()
            to.engine.sql(fill(arguments, table=to.sql))
        elif verb == "delete":
            writes.delete(to, arguments["where"])
        else:
            writes.update(to, arguments["values"], arguments["where"])

    return run
