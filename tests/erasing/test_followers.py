import shutil
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.consumers.pins import Pin
from spark_ice.views.costs import Timings
from tests.erasing.oracle import ANA, IS_ANA, folder_of, holding, make_people, people, person
from tests.support import MODES, bag, ids, metadata

heavy = pytest.mark.heavy
BUYERS = "SELECT p.email AS who, count(*) AS n, max(p.total) AS top FROM {0} p JOIN {0} q ON p.city = q.city GROUP BY 1"


def test_a_replica_and_a_view_with_state_lose_her_and_stay_incremental(lake, spark, ns):
    table = make_people(lake, ns)
    table.replicate_to(f"{ns}.copy", keys="id")
    query = f"SELECT upper(substring(email, 1, 1)) AS letter, min(email) AS first FROM {ns}.copy GROUP BY 1"
    lake.materialize(f"{ns}.letters", query)

    result = table.erase(IS_ANA)

    assert result.ok, str(result)
    assert [one.role for one in result.tables] == ["table", "replica", "state", "view"]
    assert holding(folder_of(table)) == []
    table.append(people(spark, person(11)))
    assert {one.mode for one in lake.refresh(f"{ns}.letters").tables} == {"incremental"}
    assert bag(lake.table(f"{ns}.letters").read()) == bag(spark.sql(query.replace("copy", "people")))


@heavy
@pytest.mark.parametrize("where", [IS_ANA, "id = 7"])
def test_every_kind_of_derived_table_follows(lake, spark, ns, where):
    table = make_people(lake, ns, **MODES["position-deletes"])
    masking = {f"write.{verb}.mode": "merge-on-read" for verb in ("merge", "delete")}
    queries = {"buyers": BUYERS.format(table.name), "rich": f"SELECT who FROM {ns}.buyers WHERE top > 5"}

    def refresh_all():
        return [
            table.replicate_to(f"{ns}.names", keys="email", columns=["city"]),
            table.summarize_to(f"{ns}.sums", by="email", measures={"total": "sum(total)"}, properties=masking),
            table.summarize_to(
                f"{ns}.counts", by="city", measures={"n": "approx_count_distinct(email)", "lo": "min(email)"}
            ),
            *table.reflections.refresh(),
            *(lake.materialize(f"{ns}.{name}", query) for name, query in queries.items()),
        ]

    table.reflections.create("by_email", dimensions=["email"], measures={"total": ["sum"]})
    refresh_all()
    table.update({"total": "total + 1"}, where="id IN (1, 7)")
    refresh_all()
    plan, result = table.erase(where, dry_run=True), table.erase(where)

    assert result.ok and plan.ok, str(result)
    assert [one.table for one in plan.tables] == [one.table for one in result.tables]
    assert {one.role for one in result.tables} == {"table", "replica", "summary", "reflection", "view", "state"}
    assert holding(folder_of(table)) == []
    table.append(people(spark, person(11)))
    assert {one.mode for one in refresh_all()} == {"incremental"}
    for name, query in {**queries, "sums": f"SELECT email, sum(total) FROM {table.name} GROUP BY 1"}.items():
        columns = len(spark.sql(query).columns)
        assert bag(row[:columns] for row in lake.table(f"{ns}.{name}").read().collect()) == bag(spark.sql(query))
    assert table.erase("id = 99").ok  # the source's history has a gap now, so it takes theirs once more
    before = {one.table: lake.table(one.table).snapshot_id for one in result.tables}
    assert table.erase("id = 99").ok and before == {name: lake.table(name).snapshot_id for name in before}
    with pytest.raises(ice.UsageError, match="Erase from there"):
        lake.table(f"{ns}.buyers").erase("n > 1")


@heavy
def test_a_view_that_only_its_own_call_can_refresh_is_reported_until_that_has_run(lake, spark, ns):
    table, query = make_people(lake, ns), f"SELECT email AS who FROM {ns}.people"

    def refresh():
        return lake.materialize(f"{ns}.who", query, audits=[audits.custom(lambda batch: True)])

    refresh()
    assert not table.erase("id = 7", dry_run=True).ok
    assert {one.kind for one in table.erase("id = 7").holders} >= {"derived table", "consumer"}
    assert refresh().mode == "incremental"
    assert table.erase("id = 7").ok and holding(folder_of(table)) == []
    assert refresh().mode == "noop"


@heavy
def test_quarantines_lose_her_and_keep_other_tables_rows(lake, spark, ns):
    table, rejects = make_people(lake, ns), ice.Quarantine(1.0, f"{ns}.rejects")
    other = lake.create_table(f"{ns}.shops", "id bigint, email string, city string, total bigint")
    checks = {"audits": [audits.in_range("total", min=0)], "on_failure": rejects}
    table.append(people(spark, person(7, ANA, total=-1), person(12, total=-1)), **checks)
    other.append(people(spark, person(7, total=-1)), **checks)
    query = f"SELECT email AS who, total FROM {table.name}"
    lake.materialize(f"{ns}.small", query, audits=[audits.in_range("total", max=100)], on_failure=ice.Quarantine(1.0))
    assert ANA in str(lake.table(f"{ns}.small_quarantine").read().collect())

    result = table.erase("id = 7")

    assert result.ok, str(result)
    assert holding(folder_of(table)) == []
    assert sorted(row.email for row in lake.table(f"{ns}.rejects").read().collect()) == [
        "p12@example.org",
        "p7@example.org",
    ]


@heavy
@pytest.mark.parametrize("where", [IS_ANA, "id = 7"])
def test_dead_letters_that_name_her_go(lake, spark, ns, tmp_path, where):
    from spark_ice.streaming import FolderSource

    table = make_people(lake, ns)
    (tmp_path / "in").mkdir()
    lines = [
        f'{{"id": 7, "email": "{ANA}", "total": "x"}}',
        f'{{"id": 77, "email": "jo.{ANA[:14]}X@example.org", "total"',
    ]
    (tmp_path / "in" / "a.json").write_text("\n".join([*lines, '{"id": 30}']))
    source = FolderSource(path=str(tmp_path / "in"), format="json")
    table.append_stream(
        source, checkpoint=tmp_path / "at", trigger="available_now", dead_letters=f"{ns}.bad"
    ).awaitTermination()

    result = table.erase(where)

    assert result.ok and result[f"{ns}.bad"].rows == 1, str(result)
    assert [bytes(row.payload).decode() for row in lake.table(f"{ns}.bad").read().collect()] == lines[1:]
    assert holding(folder_of(table)) == [] and 30 in ids(table)
    assert not table.erase("total < 0").ok  # nothing tells which letters that means


@heavy
def test_a_table_that_a_consumer_fills_is_searched_and_left_alone(lake, ns):
    table, copy = make_people(lake, ns), lake.create_table(f"{ns}.mails", "email string")

    def consume():
        table.consume("mails", lambda rows, stage: stage.append(rows.select("email")), into=copy)

    consume()
    table.erase(IS_ANA)
    consume()
    assert [(one.table, one.kind) for one in table.erase(IS_ANA).holders] == [(copy.name, "consumer")]
    assert copy.erase(IS_ANA).ok and table.erase(IS_ANA).ok and holding(folder_of(table)) == []


def refresh_by(way, lake, name):
    """As `auto` would choose on a large table."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spark_ice.views.costs.SMALL_TABLE_ROWS", 0)
        patch.setattr(Timings, "catch_up", lambda *_: 1000 if way == "rebuild" else -1)
        assert lake.refresh(name)[name].reason.startswith("a rebuild is cheaper") == (way == "rebuild")


def followed_by(table):
    return sorted(one.kind for one in table.consumers())


def test_a_view_that_changes_its_way_lets_go_of_the_other_ways_pins(lake, spark, ns):
    table = make_people(lake, ns)
    name = lake.materialize(f"{ns}.buyers", BUYERS.format(table.name)).target
    state = lake.table(table.consumers()[0].name)
    seen = []
    for key, way in enumerate(("rebuild", "catch-up"), start=11):
        table.append(people(spark, person(key)))
        refresh_by(way, lake, name)
        pins = [[ref for ref in metadata(spark, one)["refs"] if ref != "main"] for one in (table, state)]
        seen.append((followed_by(table), followed_by(state), [len(one) for one in pins]))
    assert seen == [(["state", "view"], [], [2, 0]), (["state"], ["view"], [1, 1])]


@heavy
@pytest.mark.parametrize("ways", [("rebuild", "catch-up"), ("catch-up", "rebuild")], ids=" then ".join)
def test_a_pin_that_a_view_has_left_behind_does_not_hold_her(lake, spark, ns, ways, monkeypatch):
    monkeypatch.setattr("spark_ice.views.view.unpin", lambda *_: None)  # as if each run was killed before that step
    table, query = make_people(lake, ns), BUYERS.format(f"{ns}.people")
    name = lake.materialize(f"{ns}.buyers", query).target
    for key, way in enumerate(ways, start=11):
        table.append(people(spark, person(key)))
        refresh_by(way, lake, name)

    result = table.erase(IS_ANA)

    assert result.ok, str(result)
    assert holding(folder_of(table)) == [] and bag(lake.table(name).read()) == bag(spark.sql(query))


@pytest.mark.parametrize("by", ["the next run", pytest.param("the erasure", marks=heavy)])
def test_a_catch_up_that_could_not_move_its_record_is_put_right(lake, spark, ns, by):
    table = make_people(lake, ns)
    table.replicate_to(f"{ns}.copy", keys="id")
    table.append(people(spark, person(11)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pin, "settle", lambda *_: False)
        table.replicate_to(f"{ns}.copy", keys="id")
        assert table.consumers()[0].commits_behind == 1
        if by == "the erasure":
            assert table.erase(IS_ANA).ok and holding(folder_of(table)) == []
    if by == "the next run":
        assert table.replicate_to(f"{ns}.copy", keys="id").mode == "noop"
    assert [(one.commits_behind, one.pinned) for one in table.consumers()] == [(0, True)]


@pytest.mark.parametrize("is_first", [True, pytest.param(False, marks=heavy)])
@pytest.mark.parametrize("into", [False, pytest.param(True, marks=heavy)])
def test_a_function_that_is_at_work_on_her_rows_holds_the_erasure_and_gets_the_delete(lake, spark, ns, is_first, into):
    table, seen, results = lake.create_table(f"{ns}.people", people(spark, person(1))), [], []
    options = {"into": lake.create_table(f"{ns}.log", "id bigint")} if into else {}

    def note(rows, *_):
        seen.extend(row._change_type for row in rows.where(IS_ANA).collect())

    if not is_first:
        table.consume("index", note, **options)
    table.append(people(spark, person(7, ANA)))

    assert table.consume("index", lambda rows, *_: (note(rows), results.append(table.erase(IS_ANA))), **options).pinned

    assert not results[0].ok and [holder.kind for holder in results[0].holders] == ["consumer"]
    table.consume("index", note, **options)
    assert seen == ["INSERT", "DELETE"]
    assert table.erase(IS_ANA).ok and holding(folder_of(table)) == []


def renew_total(spark, table):
    """A view that reads the column needs other state tables."""
    spark.sql(f"ALTER TABLE {table.name} DROP COLUMN total")
    spark.sql(f"ALTER TABLE {table.name} ADD COLUMN total bigint")


@heavy
def test_a_view_gets_other_state_tables_during_the_erasure(lake, spark, ns):
    table = make_people(lake, ns)
    query = BUYERS.format(table.name)
    lake.materialize(f"{ns}.buyers", query, strategy="incremental")
    states = {one.table for one in table.erase(IS_ANA, dry_run=True).tables if one.role == "state"}
    used = Path(next(path for path in holding(folder_of(table)) if "_ice_state_" in path and path.endswith(".parquet")))
    shutil.copy(used, used.with_name("of-a-killed-write.parquet"))
    renew_total(spark, table)

    result = table.erase(IS_ANA)

    assert result.ok and result.tables[0].rows == 1, str(result)
    assert states and not states & {one.table for one in result.tables}
    assert holding(folder_of(table)) == []
    assert bag(lake.table(f"{ns}.buyers").read()) == bag(spark.sql(query))


@heavy
def test_a_view_gets_other_state_tables_through_the_refresh_of_one_below_it(lake, spark, ns):
    table = make_people(lake, ns)
    lake.materialize(f"{ns}.buyers", BUYERS.format(table.name), strategy="incremental")
    lake.materialize(f"{ns}.names", f"SELECT who FROM {ns}.buyers")
    table.delete(IS_ANA)
    table.append(people(spark, person(11)))
    lake.refresh(f"{ns}.buyers")
    renew_total(spark, table)
    assert table.erase(IS_ANA).ok and holding(folder_of(table)) == []
