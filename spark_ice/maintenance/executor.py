"""Runs the steps in order, on one table or several. Each is planned on the table as the one before left it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, cast

from typing_extensions import Unpack

from spark_ice.common.options import public
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.health import check_filter
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, TableNotFound, UsageError
from spark_ice.iceberg.properties import may_delete
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import cleanup, planner, rewrites
from spark_ice.maintenance.orphans import orphans
from spark_ice.maintenance.policy import STEPS, Policy, PolicyOptions, StepName
from spark_ice.maintenance.results import MaintenanceResult, StepResult
from spark_ice.maintenance.steps import Run
from spark_ice.maintenance.turns import CalledOff
from spark_ice.operations.catalog import list_tables


def _compact(run: Run, below: int | None = None) -> StepResult:
    return rewrites.Compaction(run, below).result()


_ACTIONS: dict[StepName, Callable[[Run], StepResult]] = {
    "metadata": cleanup.metadata,
    "stages": cleanup.stages,
    "compaction": _compact,
    "position_deletes": lambda run: rewrites.PositionDeletes(run).result(),
    "dangling_deletes": lambda run: rewrites.DanglingDeletes(run).result(),
    "manifests": lambda run: rewrites.Manifests(run).result(),
    "expiry": cleanup.expiry,
    "orphans": orphans,
}
_DELETING = ("metadata", "expiry", "orphans")


@public
def maintain(
    table: TableHandle, policy: Policy | None = None, *, dry_run: bool = False, **options: Unpack[PolicyOptions]
) -> MaintenanceResult:
    """Compact, expire and clean up one table, as far as that is worth doing.

    `options` go over `policy`, and that over the table's own. Each step that acts makes commits of its own, and none
    changes a row. A dry run commits and deletes nothing.
    """
    given = Policy(**cast(dict[str, Any], options)).over(policy or Policy())
    loaded = table.load()
    run = Run(table, _checked(table, loaded, given.over(Policy.stored(loaded.state))), dry_run)
    steps = execute(run, loaded.state, STEPS)
    return MaintenanceResult(str(table.name), dry_run, not any(step.error for step in steps), tuple(steps))


def execute(run: Run, state: TableState, steps: Sequence[StepName]) -> list[StepResult]:
    """A step that fails is reported, and the later ones still run."""
    results: list[StepResult] = []
    for step in steps:
        for action in _passes(run, state, step):
            if why := _ruled_out(step, run, state, results):
                results.append(StepResult(step, "skipped", why))
                break
            try:
                results.append(action(run))
            except CalledOff:
                results.append(StepResult(step, "skipped", "the job is ending"))
            except SparkIceError as failure:
                results.append(StepResult(step, "failed", "it met an error", error=str(failure)))
    if any(result.status != "skipped" for result in results) and not run.dry_run:
        run.table.engine.refresh_cached(run.table.name)  # a cached plan may name files that are gone
    return results


def _passes(run: Run, state: TableState, step: StepName) -> list[Callable[[Run], StepResult]]:
    if step == "compaction" and run.upkeep:
        return [partial(_compact, below=size) for size in planner.size_classes(state, run.policy)]
    return [_ACTIONS[step]]


@public
def maintain_all(tables: Iterable[TableHandle], policy: Policy, *, dry_run: bool) -> Iterator[MaintenanceResult]:
    """Run `maintain` on each table as its result is asked for, with the commits that it makes.

    A table that can't be maintained is reported, and does not stop the others.
    """
    for table in tables:
        try:
            yield maintain(table, policy, dry_run=dry_run)
        except SparkIceError as failure:
            yield MaintenanceResult(str(table.name), dry_run, False, (), str(failure))


@public
def tables_in(engine: Engine, name: str) -> list[TableHandle]:
    """The table of that name, or else the tables directly in the namespace of that name. Commits nothing."""
    is_namespace = len(parts := engine.namespace(name)) > 1 and engine.has_namespace(parts)
    table = TableHandle(engine, engine.resolve(name))
    if (table.name.namespace or not is_namespace) and table.find():
        return [table]
    if not is_namespace:
        raise TableNotFound(f"There is no table or namespace {name}. Check the name and the profile.", table=name)
    return list(filter(_may_be_iceberg, (TableHandle(engine, found) for found in list_tables(engine, name))))


def _may_be_iceberg(table: TableHandle) -> bool:
    """The session catalog also lists Spark's own tables. One that can't be loaded stays, so that it is reported."""
    try:
        return table.name.catalog != "spark_catalog" or table.find() is not None
    except SparkIceError as failure:
        return not isinstance(failure, UsageError) or failure.__cause__ is not None  # a damaged one fails in the JVM


@public
def save_policy(table: TableHandle, policy: Policy) -> Policy:
    """Store these keys on the table, over those that it has, and return the whole. Commits one property."""
    loaded = table.load()
    _checked(table, loaded, policy.over(Policy.stored(loaded.state)))
    table.edit(lambda state: Edit(properties=policy.over(Policy.stored(state)).properties()))
    return Policy.stored(table.load().state)


def _checked(table: TableHandle, loaded: LoadedTable, policy: Policy) -> Policy:
    """A policy that does not fit the table is refused before anything is changed."""
    if policy.allows("compaction"):
        planner.compaction_order(loaded.state, policy)
        check_filter(table.engine, loaded, policy.where)
    return policy


def _ruled_out(step: StepName, run: Run, state: TableState, earlier: list[StepResult]) -> str | None:
    if not run.policy.allows(step):
        return "the policy leaves it out"
    if step in _DELETING and not may_delete(state):
        return "gc.enabled is false, so another table may use the same files"
    if step == "orphans" and run.spares_orphans:
        return "it would delete the files that expiry left on purpose"
    if doubted := [result.step for result in earlier if result.checksum in ("different", "unproved")]:
        return f"the checksum of {doubted[0]} did not pass, so the table is left as it is"
    return None
