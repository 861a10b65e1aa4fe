"""A REST catalog applies an expiry to its own newest version, which may not be the one that was planned for."""

from __future__ import annotations

import pytest

from spark_ice.maintenance import cleanup
from tests.support import ids, rollback

pytestmark = [pytest.mark.stack, pytest.mark.parametrize("catalog", ["rest"])]


@pytest.fixture
def table(lake, spark, ns):
    """Its first snapshot has the row 1, and shares no file with its second."""
    made = lake.create_table(f"{ns}.t", spark.sql("SELECT 1L AS id"))
    spark.sql(f"INSERT OVERWRITE {made.name} VALUES (2)")
    return made


@pytest.fixture
def first(table):
    return table.procedures.ancestors_of()[-1].snapshot_id


@pytest.fixture
def expire_after(table, monkeypatch):
    """Runs an expiry, and the action between its first plan and its commit."""

    def run(action):
        waiting, plan = [action], cleanup.plan_expiry

        def overtaken(*arguments):
            while waiting:
                waiting.pop()()
            return plan(*arguments)

        monkeypatch.setattr(cleanup, "plan_expiry", overtaken)
        return table.maintain(only=["expiry", "orphans"], keep_for="0s")

    return run


def test_a_rollback_makes_expiry_plan_again(spark, table, first, expire_after):
    step = expire_after(lambda: rollback(spark, table, first))["expiry"]
    assert (step.status, step.attempts) == ("done", 2)
    assert ids(table) == [1] and table.verify(depth="rows").ok


def test_a_tag_that_moves_makes_expiry_plan_again(spark, table, first, expire_after):
    table.create_tag("release")
    result = expire_after(lambda: spark.sql(f"ALTER TABLE {table.name} REPLACE TAG release AS OF VERSION {first}"))
    assert result["expiry"].status == "skipped" and ids(table.read(ref="release")) == [1]


def test_a_new_tag_that_the_catalog_drops_is_reported_and_keeps_its_files(lake, ns, table, first, expire_after):
    result = expire_after(lambda: table.create_tag("audit", first))
    step = result["expiry"]
    assert not result.ok and "on purpose" in result["orphans"].reason
    assert (step.status, step.files) == ("partial", 0) and f"audit (snapshot {first})" in step.error
    (location,) = (word for word in step.error.split() if ".metadata.json" in word)
    rescued = lake.table(f"{ns}.rescued")
    rescued.procedures.register_table(location)
    assert ids(rescued.read(ref="audit")) == [1] and ids(table) == [2]


def test_a_harmless_commit_in_between_stops_nothing_and_history_gains_no_entry(table, expire_after):
    step = expire_after(lambda: table.create_tag("newest"))["expiry"]
    assert (step.status, step.attempts) == ("done", 1) and step.files > 0
    assert table.metadata("history").count() == 1 and ids(table.read(ref="newest")) == [2]
