"""A commit that lands in the middle of a run is no fault of the table."""

from pathlib import Path

import pytest

from spark_ice.verify import verify
from tests.verify.forge import orders, write_orders


def overwrite_and_expire(table):
    table.overwrite(orders(range(3)))
    if "first" in table.refs():
        table.manage_snapshots().remove_tag("first").commit()
    old = [snapshot.snapshot_id for snapshot in table.snapshots()][:-1]
    table.maintenance.expire_snapshots().by_ids(old).commit()
    head = table.refresh().current_snapshot()
    kept = {head.manifest_list, *(manifest.manifest_path for manifest in head.manifests(table.io))}
    kept |= {task.file.file_path for task in table.scan().plan_files()}
    for path in Path(table.location().removeprefix("file://")).rglob("*"):
        if path.suffix in (".avro", ".parquet") and f"file://{path}" not in kept:
            path.unlink()


def at_stage(wanted, action, times=1):
    left = [times]

    def progress(stage, done, total):
        if (stage, done) == (wanted, 1) and left[0]:
            left[0] -= 1
            action()

    return progress


@pytest.fixture
def table(python_catalog):
    return write_orders(python_catalog)


def test_an_append_is_not_seen_and_leaves_no_orphan(table):
    report = verify(
        table.metadata_location, depth="rows", progress=at_stage("manifests", lambda: table.append(orders([30])))
    )
    assert (report.findings, report.rows) == ((), 20)


@pytest.mark.parametrize("stage", ["manifest lists", "manifests", "files", "rows"])
@pytest.mark.parametrize("target", ["folder", "catalog", "file"])
def test_an_expiry_makes_the_run_start_over(table, stage, target):
    options = {"in_place": True, "refresh": lambda: table.refresh().metadata_location} if target == "catalog" else {}
    location = table.location() if target == "folder" else table.metadata_location
    report = verify(location, depth="rows", progress=at_stage(stage, lambda: overwrite_and_expire(table)), **options)
    assert (report.verdict, report.rows) == ("sound", 3), report.findings
    assert table.metadata_location.endswith(report.metadata_location)


def test_a_table_that_keeps_expiring_is_reported_as_not_checked(table):
    report = verify(
        table.location(), depth="rows", progress=at_stage("snapshots", lambda: overwrite_and_expire(table), 9)
    )
    assert (report.verdict, report.rows, report.recovery) == ("not fully checked", None, ())


def test_a_chosen_snapshot_that_expires_is_reported_as_not_checked(table):
    report = verify(
        table.location(), snapshot="first", progress=at_stage("snapshots", lambda: overwrite_and_expire(table))
    )
    assert (report.verdict, {gap.what for gap in report.not_checked}) == ("not fully checked", {"expired file"})


def test_a_commit_does_not_excuse_a_file_that_is_really_lost(table):
    next(Path(table.location().removeprefix("file://")).rglob("*.parquet")).unlink()
    report = verify(table.location(), progress=at_stage("manifests", lambda: table.append(orders([30]))))
    assert [finding.rule for finding in report.errors] == ["F-EXISTS"]


def test_an_old_metadata_file_is_judged_as_it_is(table):
    old = table.metadata_location
    overwrite_and_expire(table)
    assert {finding.rule for finding in verify(old).errors} == {"A-READ"}


def test_a_metadata_file_that_is_still_being_written_is_waited_for(forged, monkeypatch):
    content = forged.file.read_bytes()
    forged.file.write_bytes(content[:100])
    monkeypatch.setattr("spark_ice.verify.rules.chain.time.sleep", lambda seconds: forged.file.write_bytes(content))
    assert verify(forged.root).ok
