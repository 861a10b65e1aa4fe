"""A fault at every commit of a job, before it lands and after; then the job runs again."""

import itertools

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.jvm import drafts
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.wap.workspace import Workspace
from tests.support import assert_sound, bag, expire, values


class Killed(BaseException):
    """No handler of the kit's gets to clean up: once raised, every later commit fails too."""


def faults(monkeypatch, job, check):
    """Kills `job(n)` at its first step, its second and so on, calling `check(n)` after each death and each rerun."""
    commit, clean = LoadedTable.commit, drafts.delete_manifests
    for fatal in itertools.count():
        steps = itertools.count()

        def step(fatal=fatal, steps=steps):
            if next(steps) >= fatal:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(LoadedTable, "commit", lambda *given, step=step: (step(), commit(*given), step())[1])
            patch.setattr(
                drafts, "delete_manifests", lambda table, gone, step=step: (gone and step(), clean(table, gone))
            )
            patch.setattr(Workspace, "take_back", lambda *_: None)
            try:
                job(fatal)
                return fatal
            except Killed:
                pass
        check(fatal, finished=False)
        job(fatal)
        check(fatal, finished=True)
    raise AssertionError("unreachable")


def test_a_publish_killed_at_any_step_lands_once_and_whole(lake, spark, ns, monkeypatch):
    table = lake.create_table(f"{ns}.t", "id bigint, v string", mode="merge-on-read")

    def job(number):
        with table.wap(audits=[audits.not_null("v")], token=str(number)) as stage:
            stage.append(values(spark, f"({number}, 'good'), ({number}, NULL)"))
            stage.delete("v IS NULL")

    def check(number, finished):
        whole = [bag((key, "good") for key in range(count)) for count in (number + 1, number)]
        assert bag(table.read()) in whole[: 1 if finished else 2]

    assert faults(monkeypatch, job, check) >= 5
    for commit in table.history():
        assert table.read(snapshot=commit.snapshot_id).where("v IS NULL").isEmpty()
    assert_sound(table)
    before = bag(table.read())
    expire(spark, table)
    assert bag(table.read()) == before


@pytest.mark.parametrize(
    ("measures", "steps"), [({"n": "count(*)"}, 6), ({"n": "count(*)", "top": "max(id)"}, 9)], ids=["anew", "merged"]
)
def test_a_summary_killed_at_any_step_counts_each_row_once(lake, spark, ns, monkeypatch, measures, steps):
    source = lake.create_table(f"{ns}.source", "id bigint")
    source.summarize_to(f"{ns}.summary", by=[], measures=measures)
    written = set()

    def job(number):
        if number not in written:
            written.add(number)
            spark.sql(f"INSERT INTO {source.name} VALUES ({number})")
        assert source.summarize_to(f"{ns}.summary", by=[], measures=measures).mode != "full"

    def check(number, finished):
        assert spark.table(f"{ns}.summary").first().n in (number + 1, number)[: 1 if finished else 2]
        expire(spark, source)

    assert faults(monkeypatch, job, check) >= steps


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_a_view_killed_at_any_step_counts_each_row_once(lake, spark, ns, monkeypatch):
    sources = [lake.create_table(f"{ns}.{name}", "id bigint") for name in "ab"]
    query, written = f"SELECT count(*) AS n FROM {ns}.a JOIN {ns}.b USING (id)", set()
    lake.materialize(f"{ns}.view", query)

    def job(number):
        for source in () if number in written else sources:
            spark.sql(f"INSERT INTO {source.name} VALUES ({number})")
        written.add(number)
        assert lake.materialize(f"{ns}.view", query).mode != "full"

    def check(number, finished):
        assert spark.table(f"{ns}.view").first().n in (number + 1, number)[: 1 if finished else 2]
        for table in lake.tables(ns):
            expire(spark, table)

    assert faults(monkeypatch, job, check) >= 16


@pytest.mark.parametrize("way", ["replays", "reruns"])
@pytest.mark.heavy
def test_a_publish_killed_while_it_catches_up_lands_once(lake, spark, ns, monkeypatch, way):
    table, rivals = lake.create_table(f"{ns}.t", values(spark, "(0L, 0)", "id, n")), itertools.count(1)

    def job(number):
        with table.wap(audits=[audits.unique("id")], token=str(number)) as stage:
            stage.update({"n": "n + 1"}, where="id = 0" if way == "replays" else None)
            spark.sql(f"INSERT INTO {table.name} VALUES ({next(rivals)}, 0)")
        assert stage.already_published or getattr(stage.result, way) == 1

    def check(number, finished):
        assert table.read().where("id = 0").first().n in (number + 1, number)[: 1 if finished else 2]

    assert faults(monkeypatch, job, check) >= 7
    assert table.read().count() == next(rivals)


@pytest.mark.parametrize("reported", [ice.CommitStateUnknown, ice.CommitConflict])
def test_a_lost_reply_to_a_commit_that_landed_is_a_success(lake, spark, ns, monkeypatch, reported):
    table, commit = lake.create_table(f"{ns}.t", spark.range(1)), LoadedTable.commit

    def losing(loaded, edit):
        commit(loaded, edit)
        if edit.draft:
            raise reported("no reply")

    monkeypatch.setattr(LoadedTable, "commit", losing)
    assert table.append(spark.range(1, 2)).published
    assert bag(table.read()) == bag([(0,), (1,)])
    assert_sound(table)


def test_an_unknown_commit_is_reported_as_such_and_deletes_nothing(lake, spark, ns, monkeypatch):
    table, commit, late = lake.create_table(f"{ns}.t", spark.range(1)), LoadedTable.commit, []

    def delayed(loaded, edit):
        if not edit.draft:
            return commit(loaded, edit)
        late.append((loaded, edit))
        raise ice.CommitStateUnknown("timed out")

    with monkeypatch.context() as patch, pytest.raises(ice.CommitStateUnknown):
        patch.setattr(LoadedTable, "commit", delayed)
        table.append(spark.range(1, 2), token="t")
    commit(*late[0])
    assert table.append(spark.range(1, 2), token="t").already_published
    assert bag(table.read()) == bag([(0,), (1,)])


def test_a_commit_on_stale_metadata_is_a_conflict(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint")
    stale = table.handle.load()
    table.set_properties({"a": "theirs"})
    with pytest.raises(ice.CommitConflict):
        stale.commit(Edit(properties={"a": "ours"}))
    assert table.properties["a"] == "theirs" and not issubclass(ice.CommitStateUnknown, ice.CommitConflict)
