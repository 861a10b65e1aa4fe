"""What users meet when a table breaks: what is named, whom it hits, and the way back."""

import shutil
from pathlib import Path

import pytest

from spark_ice.cli.verifier.run import passes
from spark_ice.errors import SnapshotNotFound
from spark_ice.names import TableName
from spark_ice.verify import verify
from tests.verify.damage_files import a_compaction_ignores_deletes, a_file_has_two_vectors
from tests.verify.forge import orders, problems, write_orders, write_parquet

NAME = TableName("prod", ("shop",), "my orders")


def ids(table):
    return [snapshot["snapshot-id"] for snapshot in table.document["snapshots"]]


@pytest.mark.parametrize(
    ("lost", "rule"), [("data_file", "F-EXISTS"), ("manifest_file", "A-READ"), ("list_file", "A-READ")]
)
def test_a_lost_file_is_named_with_its_refs_and_the_newest_intact_snapshot(forged, lost, rule):
    path, (first, second) = getattr(forged, lost)(), ids(forged)
    path.unlink()
    report = forged.verify("files", name=NAME)
    (finding,) = report.errors
    assert (finding.rule, finding.path, finding.refs, finding.snapshots) == (rule, str(path), ("main",), (second,))
    (way,) = report.recovery
    assert (way.ref, way.snapshot_id, way.lost_snapshots) == ("main", first, (second,))
    assert (
        way.call == f"CALL prod.system.rollback_to_snapshot(table => 'prod.shop.`my orders`', snapshot_id => {first})"
    )
    assert way.gives_up == "1 commit (append) that added 10 rows and removed 0."


def test_the_way_back_passes_every_snapshot_that_shares_the_fault(forged):
    lost = forged.data_file()
    for n in (40, 42):
        forged.commit("append", [forged.new_file(orders([n]))])
    lost.unlink()
    report = forged.verify("files")
    assert report.errors[0].snapshots == tuple(ids(forged)[1:])
    assert report.recovery[0].snapshot_id == ids(forged)[0]


def test_no_way_back_is_offered_when_every_snapshot_is_hit(forged):
    forged.data_file(manifest=1).unlink()
    report = forged.verify("files")
    assert report.errors[0].refs == ("main", "first")
    assert [(way.ref, way.call) for way in report.recovery] == [("main", None), ("first", None)]


def test_a_lost_metadata_file_leads_to_the_last_complete_one(python_catalog):
    table = write_orders(python_catalog)
    table.append(orders([30]))
    current, previous, older = (
        Path(file.removeprefix("file://"))
        for file in (table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log[:-3:-1]))
    )
    current.unlink()
    report = verify(table.metadata_location, in_place=True, name=NAME)
    assert [(finding.rule, finding.path) for finding in report.errors] == [("M-PARSE", str(current))]
    assert report.recovery[0].metadata_location == str(previous)
    assert "register_table" in report.recovery[0].call and str(previous) in report.recovery[0].call

    Path(table.snapshots()[1].manifest_list.removeprefix("file://")).unlink()
    (way,) = verify(table.metadata_location, in_place=True).recovery
    assert way.metadata_location == str(older)
    assert len(python_catalog.register_table("shop.recovered", way.metadata_location).scan().to_arrow()) == 10


def test_metadata_that_engines_refuse_is_still_walked_and_gives_a_way_back(forged):
    lost = forged.data_file()
    with forged.metadata() as document:
        document["current-schema-id"] = 9
        del document["last-partition-id"]
    lost.unlink()
    report = forged.verify("files")
    assert problems(report) == {"M-POINTERS", "M-REQUIRED", "F-EXISTS"}
    assert report.recovery[0].lost_snapshots == (ids(forged)[1],)


def test_two_vectors_for_one_file_are_flagged_without_a_scan(forged):
    a_file_has_two_vectors(forged)
    shutil.rmtree(forged.root / "data")
    assert [finding.rule for finding in forged.verify("manifests").errors] == ["A-DV"]


def test_a_file_swapped_for_another_valid_one_fails_the_size_and_the_footer(forged):
    write_parquet(orders(range(100, 140, 2)), forged.data_file())
    assert problems(forged.verify("files")) == {"F-SIZE"}
    assert problems(forged.verify("footers")) == {"F-SIZE", "D-ROWS", "D-STATS"}


def test_a_row_that_returns_after_a_compaction_is_caught(forged):
    a_compaction_ignores_deletes(forged)
    report = forged.verify()
    assert [(f.rule, f.expected[:7], f.found[:7]) for f in report.errors] == [("R-REPLACE", "19 rows", "20 rows")]
    assert report.recovery[0].snapshot_id == ids(forged)[-2]


def test_heads_are_covered_by_default_and_history_on_request(forged):
    forged.commit("append", [forged.new_file(orders([40]))])
    forged.commit("append", [forged.new_file(orders([42]))])
    forged.list_file(1).unlink()
    first, second, _, last = ids(forged)
    assert (forged.verify().verdict, forged.verify().snapshots) == ("sound", (first, last))
    everything = forged.verify(all_snapshots=True)
    assert [(finding.snapshots, finding.refs) for finding in everything.errors] == [((second,), ())]
    assert (everything.rows, everything.recovery) == (22, ())
    assert not forged.verify(snapshot=second).ok
    assert forged.verify(snapshot="first").rows == forged.verify(snapshot=str(first)).rows == 10
    with pytest.raises(SnapshotNotFound):
        forged.verify(snapshot=5)


def test_verifying_changes_no_file(forged):
    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (forged.root, *forged.root.rglob("*"))}

    forged.data_file().unlink()
    before = state()
    assert verify(forged.root, depth="rows", all_snapshots=True).recovery
    assert state() == before


def test_a_tagged_snapshot_is_the_way_back_when_the_ancestors_have_expired(forged):
    lost = forged.data_file()
    forged.commit("append")
    with forged.metadata() as document:
        del document["snapshots"][1], document["snapshot-log"][:2]
    lost.unlink()
    (way,) = forged.verify("files").recovery
    assert (way.snapshot_id, "set_current_snapshot" in way.call) == (ids(forged)[0], True)


def test_another_table_in_the_folder_is_never_called_orphans(forged, python_catalog):
    shutil.copytree(write_orders(python_catalog).location().removeprefix("file://"), forged.root / "data/other")
    (finding,) = forged.verify("files").findings
    assert (finding.rule, finding.action) == ("F-ORPHAN", "Never run remove_orphan_files on this folder.")


@pytest.mark.parametrize("kept", ["nothing", "its own manifest", "its parent's manifest"])
def test_a_list_that_lost_manifests_is_suspect_though_readers_accept_it(forged, kept):
    with forged.list_rows() as rows:
        rows[:] = {"nothing": [], "its own manifest": rows[:1], "its parent's manifest": rows[1:]}[kept]
    report = forged.verify("manifests")
    assert (report.ok, report.verdict) == (True, "suspect")
    assert not passes(report, strict=True)


def test_a_moved_table_is_found_by_remapping_the_file_that_its_catalog_names(python_catalog, tmp_path):
    table = write_orders(python_catalog)
    moved = Path(table.location().removeprefix("file://")).rename(tmp_path / "moved")
    report = verify(table.metadata_location, depth="rows", in_place=True, remap={table.location(): str(moved)})
    assert (report.verdict, report.rows) == ("sound", 20)
