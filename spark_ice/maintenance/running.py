"""Runs the steps in order, on one table or several. Each is planned on the table as the one before left it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from typing_extensions import Unpack

from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.health import file_filter
from spark_ice.engine.session import Engine
from spark_ice.errors import SparkIceError, TableNotFound
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import cleanup, planner, rewrites
from spark_ice.maintenance.orphans import orphans
from spark_ice.maintenance.policy import STEPS, Policy, PolicyOptions, StepName
from spark_ice.maintenance.results import MaintenanceResult, StepResult
from spark_ice.maintenance.run import Run
from spark_ice.operations.catalog import list_tables

_ACTIONS: dict[StepName, Callable[[Run], StepResult]] = {
    "metadata": cleanup.metadata,
    "stages": cleanup.stages,
    "compaction": lambda run: rewrites.Compaction(run).result(),
    "position_deletes": lambda run: rewrites.PositionDeletes(run).result(),
    "dangling_deletes": lambda run: rewrites.DanglingDeletes(run).result(),
    "manifests": lambda run: rewrites.Manifests(run).result(),
    "expiry": cleanup.expiry,
    "orphans": orphans,
}
_DELETING = ("metadata", "expiry", "orphans")


def maintain(
    table: TableHandle, policy: Policy | None = None, *, dry_run: bool = False, **options: Unpack[PolicyOptions]
) -> MaintenanceResult:
    """See `Table.maintain`. `options` go over `policy`, and that over the table's own."""
    given = Policy(**cast(dict[str, Any], options)).over(policy or Policy())
    loaded = table.load()
    run = Run(table, _checked(table, loaded, given.over(Policy.stored(loaded.state))), dry_run)
    steps: list[StepResult] = []
    for step in STEPS:
        if why := _ruled_out(step, run.policy, loaded.state, steps):
            steps.append(StepResult(step, "skipped", why))
            continue
        try:
            steps.append(_ACTIONS[step](run))
        except SparkIceError as failure:
            steps.append(StepResult(step, "failed", "it met an error", error=str(failure)))
    if any(step.status != "skipped" for step in steps) and not dry_run:
        table.engine.refresh_cached(table.name)  # a cached plan may name files that are gone
    return MaintenanceResult(str(table.name), dry_run, not any(step.error for step in steps), tuple(steps))


def maintain_all(tables: Iterable[TableHandle], policy: Policy, *, dry_run: bool) -> Iterator[MaintenanceResult]:
    """A table that can't be maintained is reported, and does not stop the others."""
    for table in tables:
        try:
            yield maintain(table, policy, dry_run=dry_run)
        except SparkIceError as failure:
            yield MaintenanceResult(str(table.name), dry_run, False, (), str(failure))


def tables_in(engine: Engine, name: str) -> list[TableHandle]:
    """The table of that name, or else the tables directly in the namespace of that name."""
    is_namespace = len(parts := engine.namespace(name)) > 1 and engine.has_namespace(parts)
    table = TableHandle(engine, engine.resolve(name))
    if (table.name.namespace or not is_namespace) and table.find():
        return [table]
    if not is_namespace:
        raise TableNotFound(f"There is no table or namespace {name}. Check the name and the profile.")
    return list(filter(_may_be_iceberg, (TableHandle(engine, found) for found in list_tables(engine, name))))


def _may_be_iceberg(table: TableHandle) -> bool:
    """The session catalog also lists Spark's own tables. One that can't be loaded stays, so that it is reported."""
    try:
        return table.name.catalog != "spark_catalog" or table.find() is not None
    except SparkIceError as failure:
        return "is not an Iceberg table" not in str(failure)


def save_policy(table: TableHandle, policy: Policy) -> Policy:
    """Store these keys on the table, over those that it has, and return the whole."""
    loaded = table.load()
    _checked(table, loaded, policy.over(Policy.stored(loaded.state)))
    table.edit(lambda state: Edit(properties=policy.over(Policy.stored(state)).properties()))
    return Policy.stored(table.load().state)


def _checked(table: TableHandle, loaded: LoadedTable, policy: Policy) -> Policy:
    """A policy that does not fit the table is refused before anything is changed."""
    if policy.allows("compaction"):
        planner.compaction_order(loaded.state, policy)
        file_filter(table.engine, loaded, policy.where)
    return policy


def _ruled_out(step: StepName, policy: Policy, state: TableState, earlier: list[StepResult]) -> str | None:
    if not policy.allows(step):
        return "the policy leaves it out"
    if step in _DELETING and not planner.may_delete(state):
        return "gc.enabled is false, so another table may use the same files"
    if doubted := [result.step for result in earlier if result.checksum in ("different", "unproved")]:
        return f"the checksum of {doubted[0]} did not pass, so the table is left as it is"
    return None
