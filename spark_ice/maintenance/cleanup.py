"""The steps that let go of history: old metadata files, abandoned stages and old snapshots."""

from __future__ import annotations

from dataclasses import replace

from spark_ice.common.results import counted
from spark_ice.common.retry import any_conflict, retrying
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.actions import commit_expiry
from spark_ice.engine.maintenance.listing import Store
from spark_ice.errors import CommitConflict, SparkIceError
from spark_ice.iceberg.properties import DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX
from spark_ice.iceberg.state import now_ms
from spark_ice.maintenance import planner
from spark_ice.maintenance.planner import Decision
from spark_ice.maintenance.reachable_files import freed_files, read_latest
from spark_ice.maintenance.results import StepResult
from spark_ice.maintenance.retention import Expiry, plan_expiry
from spark_ice.maintenance.steps import Run, deleting, unexecuted
from spark_ice.publish.direct import publish
from spark_ice.wap.record import list_stages
from spark_ice.wap.workspace import discard_abandoned


def metadata(run: Run) -> StepResult:
    loaded = run.table.load()
    decision = planner.plan_metadata(loaded.state, run.policy, commits_often=run.upkeep is not None)
    store = Store(loaded)
    files = store.sizes(decision.files)
    if run.dry_run or not decision.act:
        return unexecuted("metadata", replace(decision, files=files))
    most = run.policy.keep_metadata_files
    properties = {DELETE_AFTER_COMMIT: "true", **({PREVIOUS_VERSIONS_MAX: str(most)} if most else {})}
    with run.between_batches():
        run.table.edit(lambda _: Edit(properties=properties))
    gone = [size for path, size in files.items() if not store.exists(path)]  # a REST server may leave them
    return StepResult("metadata", "done", decision.reason, len(gone), sum(gone), attempts=1)


def stages(run: Run) -> StepResult:
    found = list_stages(run.table.load().state)
    decision = planner.plan_stages(found, run.policy)
    if run.dry_run or not decision.act:
        run.abandoned = [stage.name for stage in found if stage.idle >= run.policy.stage_idle]
        return unexecuted("stages", decision)
    decision = planner.plan_stages(discard_abandoned(run.table, run.policy.stage_idle), run.policy)
    return StepResult("stages", "done" if decision.act else "skipped", decision.reason, attempts=1)


def expiry(run: Run) -> StepResult:
    """Commits on exactly the version that it planned for. Iceberg's own expiry would replay itself on a newer one,
    where a new stage or consumer may need the snapshots, and would apply a branch's retention over any hold."""
    plans: list[Expiry] = []

    def attempt() -> StepResult:
        with run.between_batches():
            loaded = run.table.load()
            plans.append(plan := plan_expiry(loaded.state, run.policy, now_ms(), run.abandoned, run.upkeep))
            if not (plan.snapshots or plan.refs):
                return StepResult("expiry", "skipped", plan.reason)
            if run.dry_run:
                return unexecuted("expiry", Decision(True, _reason(plan), _freed(run, loaded, plan)))
            if plan.renews_receipt:
                loaded, plan = _with_new_receipt(run, loaded, plan)
            applied_to = commit_expiry(loaded, Edit(refs=plan.refs, remove_snapshots=plan.snapshots))
        return replace(_delete_files(run, loaded, plan, applied_to), attempts=len(plans))

    try:
        return retrying(attempt, limit=run.policy.retries + 1, when=any_conflict)
    except CommitConflict as conflict:
        return StepResult("expiry", "failed", plans[-1].reason, attempts=len(plans), error=str(conflict))


def _with_new_receipt(run: Run, loaded: LoadedTable, plan: Expiry) -> tuple[LoadedTable, Expiry]:
    publish(run.table, loaded, None, lambda _: {})
    loaded = run.table.load()
    now = plan_expiry(loaded.state, run.policy, now_ms())
    if now.renews_receipt:
        raise CommitConflict(f"Other writers keep moving main of {loaded.name}.", table=loaded.name)
    return loaded, replace(now, snapshots=now.snapshots & plan.snapshots, reason=plan.reason)


def _delete_files(run: Run, before: LoadedTable, plan: Expiry, applied_to: str) -> StepResult:
    if loss := lost_refs(before, Edit(refs=plan.refs, remove_snapshots=plan.snapshots), applied_to):
        run.spares_orphans = True
        return StepResult("expiry", "partial", _reason(plan), error=f"No file was deleted. {loss}")
    try:
        return deleting("expiry", _reason(plan), Store(before), _freed(run, before, plan))
    except SparkIceError as failure:
        error = f"The snapshots are gone, and their files are left for orphan removal: {failure}"
        return StepResult("expiry", "partial", _reason(plan), error=error)


def lost_refs(before: LoadedTable, edit: Edit, applied_to: str) -> str | None:
    """A REST catalog can't be asked to check that there is no new ref, and drops one whose snapshot is removed."""
    if applied_to == before.state.metadata_location:
        return None
    if (state := before.earlier(applied_to)) is None:
        return f"Another commit came in between, and its metadata file {applied_to!r} can't be read."
    lost = [
        f"{name} (snapshot {ref.snapshot_id})"
        for name, ref in state.refs.items()
        if name not in edit.refs and ref.snapshot_id in edit.remove_snapshots
    ]
    if not lost:
        return None
    return (
        f"The catalog also dropped refs that were made just then: {', '.join(lost)}. Their rows can be read through"
        f" {applied_to} until orphans are next removed. Register that file as a table, and copy what you need."
    )


def _freed(run: Run, before: LoadedTable, plan: Expiry) -> dict[str, int]:
    def read(after: LoadedTable) -> dict[str, int]:
        if after.state.uuid != before.state.uuid:
            raise CommitConflict(f"{after.name} is another table by now.", table=after.name)
        # Only what the catalog really let go of: a REST server applies the removal to its own version.
        going = plan.snapshots if run.dry_run else plan.snapshots - after.state.snapshots.keys()
        return freed_files(before, going, after, exact=run.upkeep is None) if going else {}

    return read_latest(run.table, read)


def _reason(plan: Expiry) -> str:
    return f"expire {counted(len(plan.snapshots), 'snapshot')}: {plan.reason}"
