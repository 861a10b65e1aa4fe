import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, ids

CHECKS = [audits.not_null("v"), audits.unique("id"), audits.holds("id < 0", severity="warn")]
POLICY = {"audits": CHECKS, "on_failure": ice.Quarantine(max_share=0.7)}


def quarantined(lake, table):
    return bag(lake.table(f"{table.name}_quarantine").read().select("id", "v", "_ice_reasons"))


@pytest.mark.core
def test_good_and_quarantined_rows_make_up_the_input(lake, table, rows):
    result = table.append(rows("(1, NULL), (3, 'c'), (4, NULL), (5, 'e')"), **POLICY)
    assert (result.quarantined, ids(table), len(table.history())) == (2, [1, 2, 3, 5], 2)
    assert quarantined(lake, table) == bag([(1, None, ["not_null(v)", "unique(id)"]), (4, None, ["not_null(v)"])])
    assert table.history()[0].added_records == 2


def test_a_bad_update_leaves_the_old_version_in_place(lake, table, rows):
    table.merge(rows("(1, NULL), (2, 'B'), (3, NULL), (4, 'd')"), keys=["id"], **POLICY)
    assert bag(table.read()) == bag([(1, "a"), (2, "B"), (4, "d")]) and len(quarantined(lake, table)) == 2


@pytest.mark.parametrize(
    ("write", "checks", "why"),
    [
        (lambda stage, rows: stage.append(rows("(3, CAST(NULL AS string))")), CHECKS, "at most 0.7"),
        (lambda stage, rows: stage.append(rows("(3, 'c')")), [audits.row_count(min=2)], "names no rows"),
        (lambda stage, rows: stage.update({"v": "NULLIF(upper(v), 'A')"}), CHECKS, "old version is unknown"),
    ],
)
def test_what_cannot_be_quarantined_fails_whole(lake, table, rows, write, checks, why):
    with pytest.raises(ice.AuditFailed, match=why), table.wap(**{**POLICY, "audits": checks}) as stage:
        write(stage, rows)
    assert bag(table.read()) == bag([(1, "a"), (2, "b")]) and not lake.table(f"{table.name}_quarantine").exists()


def test_a_quarantine_for_no_audit_names_the_one_that_failed(table, rows):
    with pytest.raises(ice.AuditFailed, match=r"not_null\(v\) is not among the audits that quarantine rows"):
        table.append(rows("(3, CAST(NULL AS string))"), audits=CHECKS, on_failure=ice.Quarantine(1.0, only=[]))
    assert ids(table) == [1, 2]


def test_a_rerun_after_a_crash_quarantines_each_row_once(lake, spark, table, rows):
    batch = rows("(2, 'repeat'), (3, 'c'), (4, NULL), (5, 'e')")
    for crashes in range(2):
        crashed = table.wap(token="day", **POLICY)
        crashed.append(batch)
        crashed.audit()
        assert len(quarantined(lake, table)) == 2 - crashes
        spark.sql(f"DELETE FROM {table.name} WHERE id = 2")
    spark.sql(f"INSERT INTO {table.name} VALUES (5, 'theirs')")
    assert crashed.publish().quarantined == 2
    assert table.append(batch, token="day", **POLICY).already_published
    assert bag(table.read()) == bag([(1, "a"), (2, "repeat"), (3, "c"), (5, "theirs")])
    assert quarantined(lake, table) == bag([(4, None, ["not_null(v)"]), (5, "e", ["unique(id)"])])


def test_a_users_table_is_not_taken_for_the_quarantine(table):
    with pytest.raises(ice.UsageError, match="not a quarantine table"):
        table.wap(on_failure=ice.Quarantine(table=table.name))


def test_a_stage_that_is_replaced_or_discarded_takes_its_rows_back(lake, table, rows):
    for _ in range(2):
        stage = table.wap(name="n", replace=True, **POLICY)
        stage.append(rows("(3, 'c'), (4, NULL)"))
        stage.audit()
        assert quarantined(lake, table) == bag([(4, None, ["not_null(v)"])])
    stage.discard()
    assert not quarantined(lake, table)


def test_a_row_goes_with_the_quarantined_row_of_another_table_that_it_refers_to(lake, ns, table, rows):
    items = lake.create_table(f"{ns}.items", "id bigint, v string")
    plan = {items.name: [audits.references("id", table)], table.name: [audits.not_null("v")]}
    with pytest.raises(ice.UsageError, match="publish=False"):
        lake.wap(plan, token="day", publish=False)
    with lake.wap(plan, token="day", on_failure=ice.Quarantine(max_share=1)) as stages:
        stages[table.name].append(rows("(3, 'c'), (4, NULL)"))
        stages[items.name].append(rows("(3, 'item'), (4, 'item')"))
    assert (ids(table), ids(items)) == ([1, 2, 3], [3])


def test_quarantine_does_not_bring_back_a_row_that_the_stage_deleted(table, rows):
    with table.wap(audits=[audits.holds("v <> 'bad'")], on_failure=ice.Quarantine(max_share=1)) as stage:
        stage.delete("id = 1")
        stage.merge(rows("(1L, 'bad'), (2L, 'bad'), (3L, 'c')"), keys="id")
    assert bag(table.read()) == bag([(2, "b"), (3, "c")])


def test_a_token_that_is_used_again_after_its_span_leaves_the_earlier_quarantine_alone(lake, table, rows):
    options = {"audits": [audits.holds("v <> 'bad'")], "on_failure": ice.Quarantine(max_share=1)}
    for batch in ("(3L, 'bad'), (4L, 'd')", "(5L, 'bad'), (6L, 'f')"):
        assert table.append(rows(batch), token="nightly", token_span="1ms", **options).published
    assert ids(lake.table(f"{table.name}_quarantine")) == [3, 5]


def test_quarantine_is_refused_where_it_could_undo_a_delete_that_it_cannot_see(table, rows):
    options = {"audits": [audits.holds("v <> 'bad'")], "on_failure": ice.Quarantine(max_share=1)}
    with pytest.raises(ice.AuditFailed, match="the stage's delete"), table.wap(**options) as stage:
        stage.merge(rows("(1L, 'gone')"), keys="id", clauses=[ice.clauses.matched_delete()])
        stage.append(rows("(1L, 'bad')"))
    assert ids(table) == [1, 2]


def test_a_rerun_replaces_rows_that_were_filed_under_the_whole_text_of_many_tokens(lake, spark, table, rows):
    tokens = [f"file {number:0100}" for number in range(30)]
    options = {"audits": [audits.not_null("v")], "on_failure": ice.Quarantine(max_share=1.0), "token": tokens}
    with table.wap(name="crashed", publish=False, **options) as stage:
        stage.append(rows("(3L, 'c'), (4L, NULL)"))
    stage.audit()
    spark.sql(f"UPDATE {table.name}_quarantine SET _ice_batch = '{table.name} main: {', '.join(tokens)}'")
    table.append(rows("(3L, 'c'), (4L, NULL)"), name="crashed", **options)
    assert ids(table) == [1, 2, 3] and ids(lake.table(f"{table.name}_quarantine")) == [4]
