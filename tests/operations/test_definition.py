import pytest
from pyspark.sql import types as T

import spark_ice as ice
from spark_ice import audits, clauses
from spark_ice.names import quote
from spark_ice.streaming import FolderSource
from tests.support import bag, ids, metadata, values


@pytest.mark.core
def test_tables_come_from_ddl_a_schema_or_a_dataframe(lake, spark, ns):
    table = lake.create_table(
        f"{ns}.ddl",
        "id bigint NOT NULL COMMENT 'the key', ts timestamp, name varchar(5)",
        partition_by=["days(ts)", "bucket(4, id)"],
        sort_by="name DESC",
        identifier_fields="id",
        format_version=3,
        file_format="orc",
        properties={"team": "it's ours"},
    )
    state = metadata(spark, table)
    assert (state["format-version"], len(state["metadata-log"]), state["properties"]["team"]) == (3, 0, "it's ours")
    assert [field["transform"] for field in state["partition-specs"][-1]["fields"]] == ["day", "bucket[4]"]
    assert (
        state["schemas"][-1]["identifier-field-ids"] == [1]
        and state["sort-orders"][-1]["fields"][0]["direction"] == "desc"
    )
    assert (table.schema["id"].nullable, table.schema["id"].metadata["comment"]) == (False, "the key")
    lake.create_table(f"{ns}.typed", T.StructType([T.StructField("id", T.LongType())]))
    filled = lake.create_table(f"{ns}.filled", spark.range(3), partition_by="truncate(2, id)")
    assert ids(filled) == [0, 1, 2] and filled.schema["id"].nullable
    assert [found.name for found in lake.tables(ns)] == [f"local.{ns}.{name}" for name in ("ddl", "filled", "typed")]


def test_replace_rename_and_drop(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(2))
    with pytest.raises(ice.TableExists):
        table.create("x int")
    assert not table.create("x int", if_not_exists=True)
    first = table.snapshot_id
    with pytest.raises(ice.QueryError, match="boom"):
        table.create(spark.sql("SELECT IF(id = 0, raise_error('boom'), id) AS id FROM range(1)"), replace=True)
    table.create(spark.range(5, 6), replace=True)
    table.rename(f"{ns}_other.u")
    assert ids(table) == [5] and ids(table.read(snapshot=first)) == [0, 1] and lake.tables(ns) == []
    assert table.drop(purge=True) and not table.drop(if_exists=True)
    with pytest.raises(ice.TableNotFound, match=f"{ns}_other.u"):
        table.read()


def test_bad_definitions_leave_no_table(lake, ns):
    for schema, options in (
        ("id nonsense", {}),
        ("id int", {"partition_by": "weeks(id)"}),
        ("id int", {"partition_by": "days(id)"}),
        ("id int", {"sort_by": "nope"}),
        ("id int", {"identifier_fields": "id"}),
        ("id int", {"file_format": "csv"}),
    ):
        with pytest.raises(ice.UsageError):
            lake.create_table(f"{ns}.t", schema, **options)
    assert lake.tables(ns) == []


@pytest.mark.core
def test_namespaces_properties_and_views(lake, spark, ns):
    lake.create_namespace(f"{ns}.inner", {"purpose": "tests"})
    assert lake.namespaces(ns) == [f"local.{ns}.inner"] and f"local.{ns}" in lake.namespaces()
    assert lake.namespace_properties(f"local.{ns}.inner")["purpose"] == "tests"
    lake.drop_namespace(f"{ns}.inner")
    table = lake.create_table(f"{ns}.t", spark.range(3), properties={"a": 1, "b": 2})
    table.set_properties({"a": None, "b": True})
    assert "a" not in table.properties and table.properties["b"] == "true"
    lake.create_view(f"{ns}.v", f"SELECT * FROM {table.name} WHERE id > 0")
    assert lake.views(ns) == [f"local.{ns}.v"] and ids(spark.table(f"{ns}.v")) == [1, 2]
    lake.drop_view(f"{ns}.v")
    with pytest.raises(ice.SparkIceError, match="not empty"):
        lake.drop_namespace(ns)
    assert lake.views(ns) == []


@pytest.mark.core
def test_awkward_names_stay_names(lake, spark, ns):
    key, text = "select", "it's `a`.b ${env:HOME} 列"
    name = quote(f"{ns}-äö", "my.table's `x`")
    table = lake.create_table(
        name, f"{quote(key)} int, {quote(text).replace('${env:HOME}', '$HOME')} string", mode="merge-on-read"
    )
    table.evolve(rename={text.replace("${env:HOME}", "$HOME"): text})
    rows = spark.sql("VALUES (1, 'a'), (2, '\\u0024{env:HOME}\\'')").toDF(key, text)
    checks = [audits.not_null(text), audits.unique(key, text), audits.accepted_values(text, ["a", "${env:HOME}'"])]
    with table.wap(audits=checks, token="it's", name="stage's", target="dev-1.0", tag="ü`") as stage:
        stage.append(rows)
        stage.merge(rows, keys=[text])
    table.adopt("dev-1.0")
    start = table.snapshot_id

    def follow():
        table.replicate_to(quote(ns, "from"), keys=[text])
        table.summarize_to(quote(ns, "a b"), by=[text], measures={"order by": f"max({quote(key)})"})

    follow()
    table.update({key: "5"}, where=f"{quote(key)} = 2")
    table.merge(rows.limit(1), text, clauses=[clauses.matched_delete()])
    follow()
    expected = bag([(5, "${env:HOME}'")])
    assert bag(table.read()) == bag(lake.table(quote(ns, "from")).read()) == expected
    assert [tuple(row)[:2] for row in lake.table(quote(ns, "a b")).read().collect()] == [("${env:HOME}'", 5)]
    assert table.changes(start, keys=[text]).count() == 3 and table.read(ref="ü`").count() == 2
    assert table.metadata("snapshots").count() > 2 and table.verify(depth="rows").ok
    assert lake.table(table.name).schema.names == [key, text] and lake.tables(quote(f"{ns}-äö"))[0].name == table.name


def test_a_table_that_is_not_icebergs_is_named_as_such(lake, spark, ns):
    lake.create_table(f"{ns}.t", values(spark, "(1, 'a')"))
    with pytest.raises(ice.UsageError, match="metadata table"):
        lake.table(f"{ns}.t.files").append(spark.range(1))
    with pytest.raises(ice.UsageError, match="not a valid name"):
        lake.table("a..b")


def test_awkward_names_work_in_streams_changes_and_their_side_tables(lake, spark, ns, tmp_path):
    streamed, applied = (lake.table(quote(ns, f"my-{name}.it's `ü`")) for name in ("stream", "cdc"))
    streamed.create("id bigint, v string", partition_by="bucket(2, id)")
    folder = tmp_path / "in"
    folder.mkdir()
    checks = {"audits": [audits.not_null("v")], "on_failure": ice.Quarantine(max_share=1)}
    for name, text, options in (
        ("a", '{"id": 1, "v": "a"}\nbroken\n', {}),
        ("b", '{"id": 2, "v": "b"}\n{"id": 3}\n', checks),
    ):
        (folder / f"{name}.json").write_text(text)
        source, checkpoint = FolderSource(path=str(folder)), tmp_path / "checkpoint"
        streamed.append_stream(
            source, checkpoint=checkpoint, trigger="available_now", dead_letters=True, **options
        ).awaitTermination()
    streamed.consume(
        "my.function's",
        lambda changes: applied.apply_changes(changes, keys="id", sequence_by="id", apply_as_deletes="id = 2"),
    )
    assert ids(streamed) == [1, 2] and ids(applied) == [1]
    assert len(lake.tables(ns)) == 5 and all(table.maintain().ok for table in lake.tables(ns))
