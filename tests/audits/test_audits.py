import datetime as dt
import json
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from spark_ice.audits.specs import KINDS, to_spec
from tests.support import bag, counting_jobs, data_files, hidden, values

COLUMNS = "id bigint, code string, total double, price decimal(6, 2), day date, at timestamp, s struct<x: int>"
BATCH = """
    (1, 'AB', 1.0, 1.50, DATE '2024-01-01', current_timestamp() - INTERVAL 2 HOURS, named_struct('x', 1)),
    (10, 'ABC', double('NaN'), 9.99, DATE '2025-01-01', NULL, named_struct('x', NULL)),
    (11, 'x', -1.0, 10.01, NULL, NULL, NULL),
    (NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (NULL, 'AB', 4.0, 2.50, NULL, NULL, NULL)"""


def report_of(table, checks, write):
    stage = table.wap(audits=checks, on_failure="discard")
    write(stage)
    try:
        return stage.audit()
    except ice.AuditFailed as failed:
        return failed.report


@pytest.mark.core
def test_every_audit_passes_and_fails_where_it_should(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", COLUMNS)
    table.append(values(spark, "(1, -5), (2, 0), (2, 0), (3, 0)", "id, total"))
    codes = lake.create_table(f"{ns}.codes", values(spark, "('AB'), ('AB'), (NULL)", "name"))
    hour = dt.timedelta(hours=1)
    expected = [  # an audit, whether it passes, and its offending rows
        (audits.not_null("id"), False, 2),
        (audits.not_null(["code", "s.x"]), False, 4),
        (audits.null_rate("id", max=0.4), True, 2),
        (audits.null_rate("id", max=0.39), False, 2),
        (audits.unique("id"), False, 1),
        (audits.unique("code"), False, 2),
        (audits.unique("id", "code"), True, 0),
        (audits.accepted_values("code", ["AB", None]), False, 2),
        (audits.in_range("total", min=0), False, 2),
        (audits.in_range("price", Decimal("1.5"), 10), False, 1),
        (audits.in_range("day", "2024-01-01", "2024-12-31"), False, 1),
        (audits.matches("code", "[A-Z]{2}|y"), False, 2),
        (audits.holds("total >= 0 -- no refunds"), False, 1),
        (audits.holds(F.col("price") < 11), True, 0),
        (audits.holds("id < 11", tolerate=0.2), True, 1),
        (audits.references("code", codes, "name"), False, 2),
        (audits.references("id", table.name), True, 0),
        (audits.query("SELECT n.id FROM {new} n JOIN {table} t ON n.id = t.id AND t.total < n.total"), False, 1),
        (audits.row_count(5, 5), True, None),
        (audits.row_count(max=7, over="table"), False, None),
        (audits.volume(max=1.9), False, None),
        (audits.volume(2, 3), True, None),
        (audits.deleted_share(0.25), True, None),
        (audits.deleted_share(0.2), False, None),
        (audits.aggregate("sum(price)", 24, 24.0), True, None),
        (audits.aggregate("avg(total)", min=0), False, None),
        (audits.aggregate("min(total)", min=-2, over="table"), False, None),
        (audits.freshness("at", 3 * hour), True, None),
        (audits.freshness("at", hour), False, None),
        (audits.schema({"id": "bigint"}), True, None),
        (audits.schema("id int"), False, None),
        (audits.schema("id bigint", exact=True), False, None),
        (audits.custom(lambda batch: batch.removed), False, 1),
        (audits.custom(lambda batch: batch.before.count() == 4), True, None),
    ]
    assert {audit.kind for audit, *_ in expected} | {"null_rate"} == set(KINDS)
    checks = [audit for audit, *_ in expected]
    report = report_of(table, checks, lambda s: (s.delete("id = 3"), s.sql(f"INSERT INTO {{table}} VALUES {BATCH}")))
    assert [(o.name, o.status, o.offending) for o in report.outcomes] == [
        (audit.name, "passed" if passes else "failed", count) for audit, passes, count in expected
    ]
    assert report.rows == 5 and "FAIL" in str(report) and "<table>" in report._repr_html_()
    json.dumps(report.to_dict())
    for audit in checks:
        if spec := to_spec(audit):
            assert audits.from_spec(json.loads(json.dumps(spec))) == audit


def test_rows_that_a_rewrite_carries_over_are_not_judged(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, NULL), (1, NULL), (2, 'b')"))
    assert table.update({"v": "'B'"}, where="id = 2", audits=[audits.not_null("v"), audits.unique("id")]).report.ok


def test_a_warning_does_not_block(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int, v string")
    result = table.append(values(spark, "(1, 'a')"), audits=[audits.holds("id > 1", severity="warn")])
    assert result.published and [outcome.offending for outcome in result.report.warnings] == [1]


def test_an_audit_that_cannot_run_is_refused_before_any_write(lake, ns):
    table = lake.create_table(f"{ns}.t", "id int, v string, m map<int, int>")
    for audit in (
        audits.not_null("vv"),
        audits.not_null("v.field"),
        audits.holds("nope > 1"),
        audits.holds("id >"),
        audits.holds("true) OR (true"),
        audits.holds("id"),
        audits.holds("count(*) > 0"),
        audits.matches("v", "("),
        audits.in_range("id", min="many"),
        audits.accepted_values("v", [1]),
        audits.references("id", f"{ns}.missing"),
        audits.query(f"SELECT * FROM {table.name}"),
        audits.query("DELETE FROM {table}"),
        audits.aggregate("id", min=0),
        audits.freshness("id", dt.timedelta(hours=1)),
    ):
        with pytest.raises(ice.UsageError, match="can't run") as refused:
            table.wap(audits=[audits.not_null("id"), audit, audits.unique("id")])
        assert audit.name in str(refused.value)
    assert table.refs() == []


def test_an_audit_that_breaks_while_running_is_named_and_never_passes(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int, v string")
    checks = [
        audits.holds("id > 0"),
        audits.holds("IF(id = 1, raise_error('boom'), true)"),
        audits.custom(lambda _: None),
    ]
    report = report_of(table, checks, lambda stage: stage.append(values(spark, "(1, 'a')")))
    assert [outcome.status for outcome in report.outcomes] == ["passed", "error", "error"] and not report.ok


def test_audits_cost_what_the_batch_costs(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.sql("SELECT id, id AS n FROM range(0, 400, 1, 4)"))
    old, batch = data_files(spark, table), spark.sql("SELECT id, id AS n FROM range(400, 410, 1, 1)")

    def jobs_of(checks):
        stage = table.wap(audits=checks)
        stage.append(batch)
        with hidden(old), counting_jobs(spark) as jobs:
            assert stage.audit().ok
        return len(jobs)

    assert (
        jobs_of([audits.not_null("id", "n"), audits.in_range("n", 400, 409), audits.row_count(10), audits.volume(1)])
        == 0
    )
    assert jobs_of([audits.holds(f"n > {bound}") for bound in range(8)]) == jobs_of([audits.holds("n > 0")]) > 0
    assert jobs_of([audits.unique("id")]) > 0
    for check in (audits.in_range("n", 401), audits.in_range("n", max=408.5), audits.unique("n")):
        with pytest.raises(ice.AuditFailed):
            table.append(batch.unionAll(spark.sql("SELECT 7L, 405L")), audits=[check])


def test_a_dataframe_is_split_into_good_and_bad_rows(spark):
    rows = values(spark, "(1, 'a'), (2, NULL), (2, 'c'), (3, 'z'), (NULL, 'a')")
    known = values(spark, "('a'), ('c')", "v")
    good, bad = audits.split(
        rows, [audits.not_null("v"), audits.unique("id"), audits.references("v", known, name="known")]
    )
    assert bag(good) == bag([(1, "a"), (None, "a")])
    assert bag(bad) == bag([(2, None, ["not_null(v)", "unique(id)"]), (2, "c", ["unique(id)"]), (3, "z", ["known"])])
    with pytest.raises(ice.UsageError, match="whole batch"):
        audits.split(rows, [audits.row_count(1)])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "notnull"}, "Did you mean 'not_null'"),
        ({"kind": "unique"}, "one or more columns"),
        ({"kind": "in_range", "column": "a", "minimum": 1}, "no option 'minimum'. Its options are: column, min"),
        ({"kind": "in_range", "column": "a", "min": 2, "max": 1}, "min at most max"),
        ({"kind": "holds", "condition": "a", "severity": "error"}, "'block' or 'warn'"),
        ({"kind": "holds", "condition": "a", "tolerate": 5}, "from 0 to 1"),
        ({"kind": "freshness", "column": "a", "max_age": 5}, "not a duration"),
        ({"kind": "custom", "function": "no.such:function"}, "can't be imported"),
    ],
)
def test_a_wrong_spec_says_what_is_wrong(spec, message):
    with pytest.raises(ice.UsageError, match=message):
        audits.from_spec(spec)
