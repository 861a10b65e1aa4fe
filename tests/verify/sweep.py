"""A pytest plugin that verifies, down to the rows, every table that a passing test leaves in its namespace.

It needs no JVM. A test that breaks a table on purpose is named in `BREAKERS`.
"""

import contextlib
import sqlite3

import pytest

from spark_ice.verify import verify

BREAKERS = (
    "tests/publish/test_old_expiry.py",
    "tests/maintenance/test_rewrites.py::test_the_checksum_catches_a_rewrite_that_changes_a_value",
    # Iceberg itself writes wrong bounds for text that is no UTF-8, and a wrong partition for the least int.
    "tests/operations/test_filters.py::test_a_merge_finds_keys_that_bounds_would_hide[layout2",
    "tests/operations/test_filters.py::test_a_merge_finds_keys_that_bounds_would_hide[layout3",
    "tests/operations/test_filters.py::test_the_least_int_is_not_taken_for_its_partition",
)
_PASSED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    item.stash[_PASSED] = True
    return result


@pytest.fixture(autouse=True)
def tables_are_left_sound(request):
    if "ns" not in request.fixturenames or request.node.nodeid.startswith((*BREAKERS, "tests/stack/")):
        yield
        return
    namespace, warehouse = request.getfixturevalue("ns"), request.getfixturevalue("warehouse")
    yield
    for location in metadata_files(warehouse, namespace) if request.node.stash.get(_PASSED, False) else ():
        report = verify(location, depth="rows", all_snapshots=True, in_place=True, workers=1)
        assert report.verdict in ("sound", "not fully checked"), report.findings


def metadata_files(warehouse, namespace):
    with contextlib.closing(sqlite3.connect(warehouse / "catalog.db")) as catalog:
        catalog.row_factory = sqlite3.Row
        rows = catalog.execute("SELECT * FROM iceberg_tables WHERE table_namespace = ?", [namespace]).fetchall()
    return [row["metadata_location"] for row in map(dict, rows) if row.get("iceberg_type") != "VIEW"]
