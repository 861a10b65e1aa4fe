"""Tables that other engines wrote, against the verdicts and row counts in their index."""

import csv
import re
from pathlib import Path

import pytest

from spark_ice.metadata import puffin
from spark_ice.metadata.manifests import read_manifest_list
from spark_ice.verify import verify

PUBLIC = Path(__file__).parents[3] / "shared/data/public"
if not PUBLIC.is_dir():
    pytest.skip("the public tables are not here", allow_module_level=True)
INDEX = list(csv.DictReader((PUBLIC / "INDEX.tsv").read_text().splitlines(), delimiter="\t"))

# Errors beyond the index's, each settled from the spec.
MORE_ERRORS = {
    # The snapshot id 9876543210123456789 is no long. Java refuses to load the file.
    "duckdb-iceberg/equality_delete_cross_partition": {"M-PARSE"},
    "duckdb-iceberg/equality_delete_extra_column": {"M-PARSE"},
    # Column b has values before the replace snapshot and only nulls after it.
    "duckdb-iceberg/name_mapping": {"R-REPLACE"},
    # The name mapping numbers nested fields in another order than the schema, so ids lead to other columns.
    "impala/iceberg_migrated_complex_test": {"D-IDS", "D-TYPE"},
    # Before the compaction the deletes name a host that the manifests lack: 6 rows there, and 4 after it.
    "impala/iceberg_spark_compaction_with_dangling_delete": {"R-POSPATH", "R-REPLACE"},
}


def of_kind(kind):
    return pytest.mark.parametrize("row", [row for row in INDEX if row["kind"] == kind], ids=lambda row: row["path"])


def rules_in(text):
    return set(re.findall(r"\b[MAFDR]-[A-Z]+", text))


@of_kind("table")
def test_a_table_gets_its_verdict_and_row_count(row, tmp_path):
    report = verify(PUBLIC / row["path"], depth="rows", all_snapshots=True, remap={"s3://fake-bucket": str(tmp_path)})
    errors, _, rest = row["expected_verdict"].partition("| warnings")
    expected = rules_in(errors.partition("| note")[0]) | MORE_ERRORS.get(row["path"], set())
    found = {finding.rule for finding in report.errors}
    assert found - ({"D-STATS"} if "R-BOUNDS" in expected else set()) == expected  # the footer shows the same fault
    assert rules_in(rest.partition("| note")[0]) <= {finding.rule for finding in report.findings}
    assert str(report.rows) == row["live_rows"].replace("unknown", "None")
    assert report.metadata_location.endswith(row["entry_metadata"])


@of_kind("json")
def test_a_metadata_file_gets_its_verdict(row):
    report = verify(PUBLIC / row["path"], depth="metadata")
    assert report.ok == row["expected_verdict"].startswith("sound")
    assert rules_in(row["expected_verdict"]) <= {finding.rule for finding in report.errors}


@of_kind("puffin")
def test_a_puffin_file_has_its_blobs(row):
    with (PUBLIC / row["path"]).open("rb") as file:
        blobs = puffin.read_blobs(file)
        sizes = [len(puffin.read_vector(file, blob.offset, blob.length)) for blob in blobs if "deletion" in blob.type]
    assert len(blobs) == (0 if row["features"] == "no blobs" else row["features"].count(";") + 1)
    assert sizes == [int(size) for size in re.findall(r"DV of (\d+)", row["features"])]


@of_kind("dvblob")
def test_a_vector_has_its_positions(row):
    path = PUBLIC / row["path"]
    with path.open("rb") as file:
        assert f" {len(puffin.read_vector(file, 0, path.stat().st_size))} positions" in row["features"]


@of_kind("mlist")
def test_counts_are_found_by_id_whatever_their_name(row):
    (listed,) = read_manifest_list((PUBLIC / row["path"]).read_bytes())[1]
    assert listed.counts[0] >= 1
