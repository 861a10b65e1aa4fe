"""Live rows and checksums, against a model of the deletes and against tables that must agree."""

import datetime as dt
import decimal
import random
import uuid

import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.schema import Schema

from spark_ice.verify import verify
from tests.verify import damage_metadata
from tests.verify.damage_files import replace_column
from tests.verify.forge import SCHEMA, Forged, orders, problems, write_orders


def checksum_of(catalog, rows, schema=SCHEMA):
    table = catalog.create_table(f"shop.t{uuid.uuid4().hex}", schema)
    table.append(pa.Table.from_pylist(rows.to_pylist(), table.schema().as_arrow()))
    report = verify(table.metadata_location, depth="rows")
    assert (report.verdict, report.rows) == ("sound", len(rows)), report.findings
    return report.checksum


@pytest.mark.parametrize("seed", range(8))
def test_random_deletes_leave_the_rows_that_a_model_leaves(forged, python_catalog, seed):
    rng, formats = random.Random(seed), ["parquet", "avro", "orc"]
    with forged.metadata() as document:
        document["partition-specs"].append({"spec-id": 1, "fields": []})
    files = [
        (forged.data(region, manifest), dict(enumerate(range(start + odd, start + 10, 2))))
        for manifest, start in ((1, 0), (0, 10))
        for odd, region in enumerate(("eu", "us"))
    ]
    vectors = {}
    for step in range(10):
        if step == 5:
            forged.upgrade()
        action, (record, live) = rng.choice(["append", "position", "position", "equality", "global"]), rng.choice(files)
        region, path = record["partition"]["region"], record["file_path"]
        if action == "append":  # ids come back that earlier deletes named
            ids = rng.sample(range(region == "us", 20, 2), 4)
            files.append((forged.new_file(orders(ids), rng.choice(formats), region), dict(enumerate(ids))))
            forged.commit("append", [files[-1][0]])
        elif action == "position":
            live.pop(at := rng.randrange(record["record_count"]), None)
            if step < 5:
                forged.commit("delete", [forged.position_deletes([(path, at)], rng.choice(formats), region=region)])
            else:
                (vector,) = forged.vectors((record, [n for n in range(record["record_count"]) if n not in live]))
                forged.commit("delete", [vector], remove=[vectors.get(path)])
                vectors[path] = vector["file_path"]
        else:
            ids = rng.sample(range(20), 3)
            columns = {("id", 1): ids, ("stock", 5): [100 + n for n in ids]}
            deletes = forged.equality_deletes(columns, rng.choice(formats), region=region)
            forged.commit("delete", [deletes], spec_id=int(action == "global"))
            for other, rows in files:
                for at in [at for at, n in rows.items() if n in ids]:
                    if action == "global" or other["partition"]["region"] == region:
                        del rows[at]
    expected = [n for _, rows in files for n in rows.values()]
    report = forged.verify(all_snapshots=True)
    assert (report.verdict, report.rows) == ("sound", len(expected)), report.errors
    assert report.checksum == checksum_of(python_catalog, orders(expected))


def test_a_null_in_an_equality_delete_matches_nulls_even_after_the_column_is_dropped(forged):
    forged.commit("delete", [forged.equality_deletes({("price", 4): pa.array([None], pa.float64())})])
    with forged.metadata() as document:
        damage_metadata.evolve(document, 0, "long")
        del document["schemas"][1]["fields"][3]
    forged.commit("append")
    assert (forged.verify().ok, forged.verify().rows) == (True, 18)  # ids 0 and 10


def test_equality_deletes_are_walked_and_warned_about_where_pyiceberg_gives_up(python_catalog):
    table = write_orders(python_catalog)
    forged = Forged.in_place(table)
    forged.commit("delete", [forged.equality_deletes({("id", 1): [2, 3]})])
    with pytest.raises((ValueError, NotImplementedError), match="(?i)equality"):
        table.refresh().scan().to_arrow()
    report = forged.verify()
    assert (report.ok, report.rows, problems(report)) == (True, 19, {"A-EQIDS"})
    assert "PyIceberg" in report.findings[0].message


def test_the_checksum_ignores_order_and_layout_but_no_value(forged, python_catalog):
    rows = orders(range(20))
    assert forged.verify().checksum == checksum_of(python_catalog, orders(reversed(range(20))))
    variants = [
        rows,
        pa.concat_tables([rows, rows[:1], rows[:1]]),
        replace_column(rows, "stock", rows["stock"].to_pylist()[::-1]),
        replace_column(rows, "price", rows["price"].fill_null(0)),
        replace_column(rows, "tags", pa.array([tags or None for tags in rows["tags"].to_pylist()], rows["tags"].type)),
    ]
    assert len({checksum_of(python_catalog, variant) for variant in variants}) == len(variants)


def test_defaults_count_as_the_values_that_they_stand_for(forged, python_catalog):
    point = types.StructType(types.NestedField(30, "x", types.IntegerType()))
    defaults = [
        (types.DecimalType(5, 2), "decimal(5, 2)", "-1.50", decimal.Decimal("-1.5")),
        (
            types.TimestamptzType(),
            "timestamptz",
            "1969-12-31T23:59:59.5+00:00",
            dt.datetime.fromtimestamp(-0.5, dt.timezone.utc),
        ),
        (types.TimeType(), "time", "01:02:03", dt.time(1, 2, 3)),
        (types.FixedType(2), "fixed[2]", "00ff", b"\0\xff"),
        (types.FloatType(), "float", 0.1, 0.1),
        (types.BooleanType(), "boolean", True, True),
        (
            point,
            {
                "type": "struct",
                "fields": [{"id": 30, "name": "x", "required": False, "type": "int", "initial-default": 7}],
            },
            {},
            {"x": 7},
        ),
    ]
    with forged.upgrade().metadata() as document:
        document["last-column-id"] = 30
        for at, (_, kind, default, _) in enumerate(defaults, 10):
            field = {"id": at, "name": f"c{at}", "required": False, "type": kind, "initial-default": default}
            document["schemas"][0]["fields"].append(field)
    schema = Schema(*SCHEMA.fields, *(types.NestedField(at, f"c{at}", item[0]) for at, item in enumerate(defaults, 10)))
    values = {f"c{at}": item[3] for at, item in enumerate(defaults, 10)}
    written = pa.Table.from_pylist([row | values for row in orders(range(20)).to_pylist()], schema.as_arrow())
    assert forged.verify().checksum == checksum_of(python_catalog, written, schema)


def test_deletes_and_sort_order_hold_across_batches(forged):
    ids = pa.array(range(150_000))
    rows = pa.table([ids], pa.schema([SCHEMA.as_arrow().field("id")]))
    with forged.metadata() as document:
        damage_metadata.add_order(document, 1, "desc", "truncate[10]")
    record = forged.new_file(rows[::-1], sort_order_id=1)
    forged.upgrade().commit("append", [record])
    forged.commit("delete", forged.vectors((record, range(65_000, 140_000, 2))))
    assert (problems(forged.verify()), forged.verify().rows) == (set(), 20 + 150_000 - 37_500)
    forged.commit("append", [forged.new_file(pa.concat_tables([rows[:65_536][::-1], rows[50:51]]), sort_order_id=1)])
    assert [finding.found for finding in forged.verify().findings] == ["a step back at row 65536"]
