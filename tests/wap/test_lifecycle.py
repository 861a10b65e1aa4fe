import datetime as dt
import json

import pyarrow as pa
import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.config import pyiceberg_catalog
from spark_ice.engine.loaded import Edit
from spark_ice.publish.receipts import Receipts
from spark_ice.wap.options import Position
from tests.support import assert_sound, bag, equality_delete, expire, ids, run_command


def test_write_audit_and_publish_as_three_commands(lake, table, rows, capsys, monkeypatch, warehouse):
    checks = [audits.unique("id"), audits.in_range("id", 1, 3, severity="warn")]
    with table.wap(name="nightly", audits=checks, token="t", tag="v1", owner="etl", publish=False) as stage:
        stage.merge(rows("(2, 'B'), (4, 'd')"), keys=["id"])

    def command(*words):
        status, out, _ = run_command(lake, capsys, monkeypatch, "wap", *words, "--json", "--warehouse", warehouse)
        return status, json.loads(out or "null")

    with monkeypatch.context() as without_spark:
        without_spark.setattr(ice, "Lake", None, raising=False)
        (listed,) = command("list", table.name)[1]
        assert command("show", table.name, "nightly")[1]["state"] == "written"
    assert (listed["name"], listed["state"], listed["owner"], listed["writes"]) == (
        "nightly",
        "written",
        "etl",
        ["merge"],
    )
    counts = command("diff", table.name, "nightly", "--key", "id")[1]["counts"]
    assert counts == {"INSERT": 1, "UPDATE_AFTER": 1, "UPDATE_BEFORE": 1}
    status, report = command("audit", table.name, "nightly")
    assert status == 0 and [outcome["offending"] for outcome in report["outcomes"]] == [0, 1]
    assert command("show", table.name, "nightly")[1]["state"] == "audited" and ids(table) == [1, 2]
    status, result = command("publish", table.name, "nightly")
    assert (status, result["published"]) == (0, True) and ids(table.read(ref="v1")) == [1, 2, 4]
    commit = table.history()[0]
    assert (commit.owner, commit.tokens, commit.report.warnings[0].offending) == ("etl", ("t",), 1)
    assert stage.publish().already_published and command("show", table.name, "nightly")[0] == 2
    assert command("undo", table.name, "--token", "t")[0] == 0 and ids(table) == [1, 2]


def test_commands_on_a_failing_stage(lake, table, rows, capsys, monkeypatch, warehouse, tmp_path):
    table.wap(name="bad").append(rows("(3, NULL)"))
    file = tmp_path / "audits.toml"
    file.write_text('[[audits]]\nkind = "not_null"\ncolumn = "v"\n')

    def command(*words):
        return run_command(lake, capsys, monkeypatch, "wap", *words, "--warehouse", warehouse)

    status, _, error = command("publish", table.name, "bad", "--audits", file)
    assert status == 1 and '{"id": 3, "v": null}' in error
    assert command("publish", table.name, "bad")[0] == 1 and "FAIL" in command("show", table.name, "bad")[1]
    assert "1 INSERT" in command("diff", table.name, "bad")[1] and "failed" in command("list", table.name)[1]
    assert command("discard", table.name, "bad")[0] == 0 and table.stages() == [] and ids(table) == [1, 2]


def test_commands_adopt_a_branch_and_discard_idle_stages(lake, spark, table, rows, capsys, monkeypatch):
    table.create_branch("flink")
    spark.sql(f"INSERT INTO {table.name}.branch_flink VALUES (3, 'c')")
    table.wap(name="waiting").append(rows("(4, 'd')"))
    for words, stages in (
        (["adopt", table.name, "flink", "--key", "id"], 1),
        (["discard", table.name, "--idle", "1h"], 1),
        (["discard", table.name, "--idle", "1ms"], 0),
    ):
        assert run_command(lake, capsys, monkeypatch, "wap", *words)[0] == 0
        assert ids(table) == [1, 2, 3] and len(table.stages()) == stages


def test_a_half_written_stage_cannot_be_published_and_a_rerun_replaces_it(table, rows):
    crashed = table.wap(name="nightly").__enter__()
    crashed.append(rows("(3, 'half')"))
    with pytest.raises(ice.UsageError, match="halfway"):
        table.stage("nightly").publish()
    with table.wap(name="nightly", publish=False) as rerun:
        rerun.append(rows("(4, 'whole')"))
    with pytest.raises(ice.PublishConflict, match="gone"):
        crashed.publish()
    with pytest.raises(ice.UsageError, match="replace=True"):
        table.wap(name="nightly")
    table.stage("nightly").publish()
    assert ids(table) == [1, 2, 4] and [ref.name for ref in table.refs()] == ["main"]


def test_a_failed_block_on_a_reopened_stage_is_taken_back(table, rows):
    table.wap(name="n").append(rows("(3, 'c')"))
    with pytest.raises(KeyError), table.stage("n") as stage:
        stage.append(rows("(4, 'd')"))
        raise KeyError
    table.stage("n").publish()
    assert ids(table) == [1, 2, 3]
    assert_sound(table)


def test_an_audit_in_code_is_never_skipped_by_another_process(table, rows):
    never = audits.custom(lambda batch: batch.new, name="never")
    table.wap(name="n", audits=[never]).append(rows("(3, 'c')"))
    with pytest.raises(ice.UsageError, match="never"):
        table.stage("n").publish()
    with pytest.raises(ice.AuditFailed):
        table.stage("n", audits=[never]).publish()


def test_open_stages_outlive_expiry_and_go_only_when_idle(spark, table, rows):
    table.set_properties({"history.expire.max-ref-age-ms": 1})
    first, second = table.wap(name="first"), table.wap(name="second")
    second.append(rows("(3, 'c')"))
    second.append(rows("(4, 'd')"))
    expire(spark, table)
    assert table.discard_stages(idle_for=dt.timedelta(hours=1)) == []
    second.publish()
    first.append(rows("(5, 'e')"))
    assert [info.name for info in table.discard_stages(idle_for=dt.timedelta(0))] == ["first"]
    assert ids(table) == [1, 2, 3, 4] and [ref.name for ref in table.refs()] == ["main"]


def test_the_discard_policy_leaves_no_stage(table, rows):
    with pytest.raises(ice.AuditFailed, match="discarded"):
        table.append(rows("(1, 'again')"), audits=[audits.unique("id")], on_failure="discard")
    assert table.stages() == []


def test_rows_are_promoted_from_dev_to_qa_to_main(spark, table, rows):
    table.append(rows("(3, NULL), (5, 'twin'), (5, 'twin')"), target="dev", token="load")
    assert not table.published("load") and table.published("load", target="dev")
    with pytest.raises(ice.AuditFailed):
        table.adopt("dev", target="qa", audits=[audits.not_null("v")], on_failure="discard")
    table.update({"v": "'fixed'"}, where="id IN (2, 3)", target="dev")
    table.adopt("dev", target="qa", audits=[audits.not_null("v")])
    spark.sql(f"INSERT INTO {table.name} VALUES (2, 'b'), (9, 'on main')")
    table.adopt("qa", tag="release")
    expected = [(1, "a"), (2, "b"), (2, "fixed"), (3, "fixed"), (5, "twin"), (5, "twin"), (9, "on main")]
    assert bag(table.read(ref="release")) == bag(expected)
    assert not table.adopt("qa").published


def test_another_engines_branch_is_adopted_as_it_grows(spark, profile, ns, table):
    foreign = pyiceberg_catalog(profile).load_table(f"{ns}.t")
    foreign.manage_snapshots().create_branch(table.snapshot_id, "incoming").commit()

    def write(key, value):
        foreign.refresh()
        foreign.append(
            pa.table({"id": pa.array([key], pa.int64()), "v": pa.array([value], pa.string())}), branch="incoming"
        )

    checks = {"audits": [audits.not_null("v")], "on_failure": ice.Quarantine(max_share=0.5)}
    write(3, "c")
    write(4, None)
    assert table.adopt("incoming", **checks).quarantined == 1
    write(5, "e")
    expire(spark, table)
    assert table.adopt("incoming", **checks).published and ids(table) == [1, 2, 3, 5]
    write(6, "soon gone")
    equality_delete(spark, table, [1, 4, 6], "incoming")
    spark.sql(f"INSERT INTO {table.name}.branch_incoming VALUES (1, 'upserted')")
    table.adopt("incoming", keys=["id"], **checks)
    table.drop_branch("incoming")
    expire(spark, table)
    assert bag(table.read()) == bag([(1, "upserted"), (2, "b"), (3, "c"), (5, "e")])


def test_undo_keeps_later_commits_and_frees_the_token(spark, table, rows):
    table.merge(rows("(2, 'B'), (3, 'c')"), keys=["id"], token="oops")
    later = table.append(rows("(4, 'later')"))
    table.undo("oops")
    assert bag(table.read()) == bag([(1, "a"), (2, "b"), (4, "later")]) and not table.published("oops")
    table.update({"v": "'edited'"}, where="id = 4")
    with pytest.raises(ice.PublishConflict, match="no longer has the row"):
        table.undo(later.snapshot_id)
    expire(spark, table)
    assert table.append(rows("(3, 'c')"), token="oops").published and table.published("oops")
    assert ids(table) == [1, 2, 3, 4] and table.stages() == []


def test_tables_publish_together_or_not_at_all(lake, ns, table, rows, monkeypatch):
    items = lake.create_table(f"{ns}.items", "id bigint, v string")
    plan = {table.name: [audits.unique("id")], items.name: [audits.references("id", table)]}

    def job(item):
        with lake.wap(plan, token="day") as stages:
            stages[table.name].append(rows("(3, 'c')"))
            stages[items.name].append(rows(f"({item}, 'item')"))
        return stages.result

    with pytest.raises(ice.AuditFailed):
        job(4)
    assert (ids(table), ids(items), table.stages()) == ([1, 2], [], [])
    publish = ice.Stage.publish

    def failing(stage):
        if stage.result.table == items.name:
            raise ice.ServiceError("the catalog went away")
        return publish(stage)

    with monkeypatch.context() as patch, pytest.raises(ice.PartialPublish, match="items did not"):
        patch.setattr(ice.Stage, "publish", failing)
        job(3)
    result = job(3)
    assert (result.atomic, result.found_published) == (False, (table.name,))
    assert (ids(table), ids(items)) == ([1, 2, 3], [3]) and not job(3).published


def test_loosely_typed_options_leave_a_record_that_opens(table, rows):
    value = {"offset": 1}
    position = Position("feed", value, None, force=None)
    with table.wap(name="s", owner=123, allow_schema_change=None, position=position, publish=False) as stage:
        value["offset"] = 2
        stage.append(rows("(3L, 'c')"))
    assert [info.owner for info in table.stages()] == ["123"]
    table.stage("s").publish()
    assert table.history()[0].owner == "123" and ids(table) == [1, 2, 3]
    assert Receipts(table.handle.load()).position("feed").positions == {"feed": {"offset": 1}}


def test_a_record_with_loosely_typed_options_opens(table):
    with table.wap(name="s", publish=False):
        pass
    key = "spark-ice.stage.s"
    loose = {**json.loads(table.properties[key]), "owner": 123, "allow_schema_change": None}
    table.handle.edit(lambda _: Edit(properties={key: json.dumps(loose)}))
    assert [info.owner for info in table.stages()] == ["123"]


@pytest.mark.parametrize(
    "options",
    [{"position": Position("p", {1, 2}, None)}, {"position": Position("p", 1, "x")}, {"tag": 7}],
)
def test_options_that_cannot_be_stored_are_refused_before_any_commit(table, options):
    before = table.properties
    with pytest.raises(ice.UsageError):
        table.wap(**options)
    assert table.properties == before
