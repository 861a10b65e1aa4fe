import pytest

from spark_ice.common.lexer import MalformedStatement
from spark_ice.reflections import ddl
from spark_ice.reflections.binding import Broken, read_definition
from spark_ice.reflections.definition import Definition, Dimension

HEAD = "ALTER TABLE t CREATE AGGREGATE REFLECTION r USING "


def definition(clauses):
    return ddl.parse(HEAD + clauses).draft.definition


def test_dremios_own_example_is_read():
    statement = ddl.parse("""
        -- for the dashboard
        ALTER TABLE logistics.shipments CREATE AGGREGATE REFLECTION shipments_agg
        USING DIMENSIONS (shipper_id, destination_city, shipping_method)
        MEASURES (shipment_id (COUNT), total_cost (SUM), delivery_time (AVG))
        LOCALSORT BY (shipper_id, destination_city);""")
    found = statement.draft.definition
    assert (statement.table, found.name) == ("`logistics`.`shipments`", "shipments_agg")
    assert list(found.groups) == ["shipper_id", "destination_city", "shipping_method"]
    assert found.aggregates == {
        "row_count": "count(*)",
        "shipment_id_count": "count(`shipment_id`)",
        "total_cost_sum": "sum(`total_cost`)",
        "delivery_time_avg": "avg(`delivery_time`)",
    }
    assert found.sort_by == ("shipper_id", "destination_city")
    assert Definition.parse(found.text(), "it") == found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ts by day", Dimension("ts", "`ts`", True)),
        ("ts BY DAY AS d", Dimension("d", "`ts`", True)),
        ("ts AS d BY DAY", Dimension("d", "`ts`", True)),
        ('"a b"', Dimension("a b", "`a b`")),
        ("`a``),`", Dimension("a`),", "`a``),`")),
        ("größe", Dimension("größe", "`größe`")),
        ("address.city", Dimension("address_city", "address.city")),
        ("CAST(x AS INT)", Dimension("cast_x_as_int", "CAST(x AS INT)")),
        ("concat(a, ',)') AS c", Dimension("c", "concat(a, ',)')")),
        ("x * 1.5BD + 2L AS y", Dimension("y", "x * 1.5BD + 2L")),
        ("x + 2L", Dimension("x_2l", "x + 2L")),
        ("m['k'] AS k", Dimension("k", "m['k']")),
    ],
)
def test_forms_of_a_dimension(text, expected):
    assert definition(f"DIMENSIONS ({text})").dimensions == (expected,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x", {"x_sum": "sum(`x`)", "x_count": "count(`x`)"}),
        ("x(min, MAX, min)", {"x_min": "min(`x`)", "x_max": "max(`x`)"}),
        ("x (APPROXIMATE COUNT DISTINCT)", {"x_approx_count_distinct": "approx_count_distinct(`x`)"}),
        ("x * (1 - d) AS net (SUM)", {"net_sum": "sum(x * (1 - d))"}),
        ("x * (1 - d) (SUM) AS net", {"net_sum": "sum(x * (1 - d))"}),
        ("(x * y) (AVG)", {"x_y_avg": "avg((x * y))"}),
        ("abs(x) (MAX)", {"abs_x_max": "max(abs(x))"}),
        ("abs(x)", {"abs_x_sum": "sum(abs(x))", "abs_x_count": "count(abs(x))"}),
        ("sum(x * y) AS revenue", {"revenue": "sum(x * y)"}),
        ("count (SUM)", {"count_sum": "sum(`count`)"}),
        ("count(*), * (COUNT)", {}),
    ],
)
def test_forms_of_a_measure(text, expected):
    assert {item.name: item.sql for item in definition(f"DIMENSIONS (a) MEASURES ({text})").measures} == expected


def test_partition_fields_take_icebergs_transforms():
    found = definition("DIMENSIONS (a, b, ts BY DAY) PARTITION BY (A, MONTHS(ts), bucket(4, b), truncate(a, 2))")
    assert [item.sql for item in found.partition_by] == ["`a`", "month(`ts`)", "bucket(4, `b`)", "truncate(2, `a`)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("alter dataset a.`b.c` drop reflection if exists r", ddl.Drop("`a`.`b.c`", "r", True)),
        ("ALTER TABLE t REFRESH REFLECTIONS;", ddl.Refresh("`t`")),
        ("ALTER TABLE t REFRESH REFLECTION r FULL", ddl.Refresh("`t`", "r", True)),
        ("/* all */ SHOW REFLECTIONS ON a.b", ddl.Show("`a`.`b`")),
    ],
)
def test_the_other_statements(text, expected):
    assert ddl.parse(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 'ALTER TABLE t DROP REFLECTION r'",
        "ALTER TABLE t ADD COLUMN reflection int",
        "ALTER TABLE t DROP COLUMN reflection",
        "ALTER TABLE t CREATE BRANCH reflection",
        "ALTER TABLE t CREATE OR REPLACE TAG reflection",
        "ALTER TABLE refresh RENAME TO reflection",
        "ALTER TABLE t SET TBLPROPERTIES ('unclosed",
        "SHOW TABLES IN reflections",
        "ALTER",
        "",
    ],
)
def test_sparks_statements_are_left_alone(text):
    assert ddl.parse(text) is None


@pytest.mark.parametrize(
    ("marked", "problem"),
    [
        (HEAD + "DIMENSIONS (a)\n  MEASURES (x (SUM, §MEDIAN))", "found 'MEDIAN'"),
        (HEAD + "DIMENSIONS (a) MEASURES (x (§MEDIAN))", "Expected COUNT, SUM"),
        (HEAD + "DIMENSIONS (a) MEASURES (x (§))", "Expected COUNT, SUM"),
        (HEAD + "DIMENSIONS §(a, b MEASURES (x (SUM))", "never closed"),
        (HEAD + "DIMENSIONS (a,§) MEASURES (x)", "Expected a dimension, but found ')'"),
        (HEAD + "DIMENSIONS (a, §A)", "already has a column"),
        (HEAD + "DIMENSIONS (§_ice_n)", "the kit's own"),
        (HEAD + "DIMENSIONS (ts BY §WEEK)", "Expected DAY"),
        (HEAD + "DIMENSIONS §a", "Expected '('"),
        (HEAD + "§DIMENSION (a)", "Expected DIMENSIONS"),
        (HEAD + "DIMENSIONS (a) §MEASURE (x)", "Expected MEASURES"),
        (HEAD + "DIMENSIONS (a) §DIMENSIONS (b)", "Expected MEASURES"),
        (HEAD + "DIMENSIONS (a) LOCALSORT §(a)", "Expected BY"),
        (HEAD + "DIMENSIONS (a) LOCALSORT BY (§b)", "not one of the dimensions"),
        (HEAD + "DIMENSIONS (a) PARTITION BY (§bucket(a))", "bucket(size, dimension)"),
        (HEAD + "DIMENSIONS (a) PARTITION BY (§upper(a))", "bucket or truncate"),
        (HEAD + "DIMENSIONS (a) MEASURES (count(§DISTINCT x))", "make the column a dimension"),
        (HEAD + "DIMENSIONS (a) MEASURES (§* (SUM))", "Only COUNT"),
        (HEAD + "DIMENSIONS (a, §'b)", "never closed"),
        (HEAD + "DIMENSIONS (a)§; DROP TABLE t", "found ';'"),
        (HEAD.strip() + "§", "found the end"),
        ("ALTER TABLE t CREATE §RAW REFLECTION r USING DISPLAY (a)", "Expected AGGREGATE"),
        ("ALTER TABLE t CREATE AGGREGATE §REFLECTON r", "Expected REFLECTION"),
        ("ALTER TABLE t CREATE AGGREGATE REFLECTION §USING DIMENSIONS (a)", "the reflection's name"),
        ("ALTER TABLE t CREATE AGGREGATE REFLECTION §`a/b` USING DIMENSIONS (a)", "letters, digits"),
        ("ALTER TABLE §CREATE AGGREGATE REFLECTION r USING DIMENSIONS (a)", "a table's name"),
        ("ALTER TABLE t DROP REFLECTION§", "the reflection's name"),
        ("SHOW REFLECTIONS§", "a table's name"),
    ],
)
def test_a_malformed_statement_is_pointed_at(marked, problem):
    before = marked[: marked.index("§")].split("\n")
    with pytest.raises(MalformedStatement) as caught:
        ddl.parse(marked.replace("§", ""))
    message = str(caught.value)
    assert problem in message
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)
    shown, caret = message.split("\n")[-2:]
    assert shown[len(caret) - 1 :] == marked.split("§")[1].split("\n")[0]


@pytest.mark.parametrize(("text", "problem"), [("{", "damaged"), ("[]", "damaged"), ('{"v":9}', "Upgrade spark-ice")])
def test_an_unreadable_stored_definition_says_why(text, problem):
    with pytest.raises(Broken, match=problem):
        read_definition(text, None)


def test_the_stored_form_of_a_definition_stays_as_it_was_released():
    text = (
        '{"v":1,"name":"R","dimensions":[{"name":"ts","sql":"`ts`","by_day":true}],'
        '"measures":[{"name":"n_sum","function":"sum","argument":"`n`"}],'
        '"partition_by":[{"column":"ts","transform":"month","size":null}],"sort_by":["ts"],"source_uuid":"u",'
        '"namespace":["shop"],"table":"t__r__data","view":"t__r","fields":{"ts":1,"n":2},'
        '"settings":{"spark.sql.session.timeZone":"UTC"}}'
    )
    found = Definition.parse(text, "it")
    assert (found.dimensions, found.namespace) == ((Dimension("ts", "`ts`", True),), ("shop",))
    assert found.text() == text
