"""Reflections on views and joins, and materialized views that answer their own queries."""

import random

import pytest

import spark_ice as ice
from tests.reflections.sales import assert_rewritten, compare
from tests.support import bag, settings

MART = """
    SELECT o.id, o.at, o.qty, o.price, o.kind, c.id AS buyer, c.segment, n.name AS nation, p.label
    FROM {0}.orders o JOIN {0}.customers c ON o.customer = c.id JOIN {0}.nations n ON c.nation = n.id
    LEFT JOIN {0}.products p ON o.product = p.id"""
REFLECTION = "DIMENSIONS (at BY DAY, kind, buyer, segment, nation, label) MEASURES (qty (SUM, MAX), price (AVG))"
ORDERS = """
    SELECT id, id % 7 AS customer, IF(id % 11 = 0, NULL, id % 5) AS product, timestamp_seconds(id * 190000) AS at,
        CAST(nullif(id % 4, 0) AS INT) AS qty, CAST(IF(id % 7 = 3, NULL, id / 8) AS DECIMAL(9, 2)) AS price,
        array('a', 'b', NULL)[id % 3] AS kind
    FROM range({0}, {1}, 1, 1)"""
COLUMNS = {
    "o": ["o.kind", "o.customer", "year(o.at)", "from_unixtime(unix_timestamp(o.at), 'yyyy-MM-01 00:00:00')"],
    "c": ["c.segment", "c.id", "coalesce(c.segment, '?')"],
    "n": ["n.name"],
    "p": ["p.label", "p.label IS NULL"],
}
MEASURES = [
    "count(*)",
    "sum(o.qty)",
    "avg(o.qty)",
    "max(o.qty)",
    "avg(o.price)",
    "sum(o.price)",
    "count(o.price)",
    "sum(1)",
    "count(DISTINCT o.customer)",
    "sum(CASE WHEN {f} THEN o.price ELSE 0 END)",
    "sum(IF({f}, o.qty, 0))",
    "sum(CASE WHEN {f} THEN 1 ELSE 0 END)",
    "sum(o.qty) FILTER (WHERE {f})",
]
FILTERS = {
    "o": ["o.kind = 'a'", "o.at >= '1970-02-01'", "o.customer = 3", "o.kind IS NULL"],
    "c": ["c.segment <> 'x'", "c.id < 4"],
    "n": ["n.name = 'n1'"],
    "p": ["p.label = 'p0'", "p.label IS NULL"],
}
TRAPS = [
    ("LEFT JOIN", "JOIN"),
    ("o.product = p.id", "o.product = p.id AND p.label = 'p1'"),
    ("c.nation = n.id", "c.id = n.id"),
    ("o.customer = c.id", "o.customer <= c.id"),
    (" JOIN {0}.customers", " LEFT JOIN {0}.customers"),
    ("LEFT JOIN", "FULL JOIN"),
    ("LEFT JOIN", "RIGHT JOIN"),
    ("c.nation = n.id", "true"),
    ("o.qty", "o.product"),
    ("{0}.products", "(SELECT id, coalesce(label, 'x') AS label FROM {0}.products)"),
    ("{0}.customers", "(SELECT * FROM {0}.customers LIMIT 3)"),
    ("{0}.orders", "(SELECT * FROM {0}.orders WHERE id > 9)"),
]


@pytest.fixture
def star(lake, spark, ns):
    lake.create_table(f"{ns}.orders", spark.sql(ORDERS.format(0, 60)))
    lake.create_table(f"{ns}.customers", "id bigint NOT NULL, nation bigint, segment string")
    spark.sql(f"INSERT INTO {ns}.customers SELECT id, id % 3, IF(id < 5, 'small', NULL) FROM range(0, 8, 1, 1)")
    lake.create_table(f"{ns}.nations", spark.sql("SELECT id, concat('n', id % 2) AS name FROM range(0, 3, 1, 1)"))
    lake.create_table(f"{ns}.products", spark.sql("SELECT id, concat('p', id % 3) AS label FROM range(0, 4, 1, 1)"))
    lake.create_view(f"{ns}.mart", MART.format(ns))
    lake.sql(f"ALTER VIEW {ns}.mart CREATE AGGREGATE REFLECTION r USING {REFLECTION}")
    return ns


class JoinQueries:
    """The mart's joins in any order and spelling, with some left out. About one in six has a trap."""

    def __init__(self, seed, ns):
        self.random, self.ns = random.Random(seed), ns

    def __call__(self):
        pick, used = self.random.choice, self.random.choice(["o", "oc", "ocn", "op", "ocp", "ocnp", "ocnp", "ocnp"])
        filters = [one for table in used for one in FILTERS[table]]
        groups = self.random.sample([one for table in used for one in COLUMNS[table]], self.random.randint(0, 2))
        measures = [one.format(f=pick(filters)) for one in self.random.sample(MEASURES, 2)]
        tables, where = self.joined(used)
        where += self.random.sample(filters, self.random.randint(0, 2))
        items = ", ".join(f"{item} AS `c {at}`" for at, item in enumerate(groups + measures))
        query = f"SELECT {items} FROM {tables} WHERE {' AND '.join(where or ['true'])}"
        query += f" GROUP BY {pick(['{}', '{}', 'ROLLUP ({})']).format(', '.join(groups))}" if groups else ""
        if self.random.random() < 0.25:
            query = query.replace(*pick(TRAPS)).replace("CROSS LEFT", "LEFT")
        return pick(["{}", "SELECT * FROM ({}) AS `virtual table`"]).format(query).format(self.ns)

    def joined(self, used):
        on = {"c": "o.customer = c.id", "n": "c.nation = n.id", "p": "o.product = p.id"}
        names = {"o": "orders", "c": "customers", "n": "nations", "p": "products"}
        inner = [table for table in used if table != "p"]
        read = {table: f"{{0}}.{names[table]} {table}" for table in used}
        left = f" LEFT JOIN {read['p']} ON {on['p']}" if "p" in used else ""
        if (style := self.random.randrange(3)) == 0:
            self.random.shuffle(inner)
            flipped = [" = ".join(on[table].split(" = ")[::-1]) for table in inner if table != "o"]
            return " CROSS JOIN ".join(read[table] for table in inner) + left, flipped
        rest = "".join(f" JOIN {read[table]} ON {on[table]}" for table in inner[1:])
        return read["o"] + (left + rest if style == 1 else rest + left), []


@pytest.mark.parametrize("total", [40, pytest.param(1500, marks=pytest.mark.heavy)])
def test_generated_joins_give_sparks_own_answers_as_keys_repeat_and_go(lake, spark, star, total):
    generate, refresh = JoinQueries(3, star), f"ALTER VIEW {star}.mart REFRESH REFLECTIONS"
    steps = [
        [],
        [f"INSERT INTO {star}.customers VALUES (2, 1, 'twice')"],
        [f"DELETE FROM {star}.customers WHERE id = 3", f"INSERT INTO {star}.products VALUES (1, 'again')", refresh],
        [
            f"DELETE FROM {star}.customers WHERE segment = 'twice'",
            f"DELETE FROM {star}.products WHERE label = 'again'",
            refresh,
        ],
        [
            f"INSERT INTO {star}.customers VALUES (3, 0, 'back')",
            f"INSERT INTO {star}.orders {ORDERS.format(60, 80)}",
            refresh,
        ],
    ]
    shares = []
    for statements in steps:
        for statement in statements:
            lake.sql(statement)
        flags = [
            flag
            for _ in range(-(-total // 100))
            for flag in compare(lake, [generate() for _ in range(min(total // 5, 20))])
        ]
        shares.append(sum(flags) / len(flags))
    print(f"Rewritten in each step: {shares}")
    assert min(shares[0], shares[4]) > 0.6 and sum(shares[2:4]) > 0 and shares[1] < 0.6


@pytest.mark.core
def test_a_reflection_follows_its_view_through_its_life(lake, spark, star):
    reflections, through = (
        lake.table(f"{star}.mart").reflections,
        f"SELECT nation, sum(qty) FROM {star}.mart GROUP BY 1",
    )
    alone = f"SELECT kind, count(*) FROM {star}.orders GROUP BY 1"
    assert_rewritten(lake, [through, alone, f"WITH m AS (SELECT * FROM {star}.mart) SELECT DISTINCT label FROM m"])
    assert [(one.name, one.status) for one in reflections.list()] == [("r", "fresh")]

    # One customer is lost and another of the same size repeated, so the counts alone would not tell.
    spark.sql(f"UPDATE {star}.customers SET id = 5 WHERE id = 6")
    assert "is behind" in lake.explain(through).reason and lake.explain(through, max_staleness="1h").reflection == "r"
    assert reflections.get("r").status == "behind" and compare(lake, [through, alone]) == [False, True]
    assert [one.mode for one in reflections.refresh()] == ["incremental"]
    assert compare(lake, [through, alone]) == [True, False] and "not proved" in lake.explain(alone).reason

    lake.create_view(f"{star}.mart", MART.format(star) + " WHERE o.qty > 1", replace=True)
    assert compare(lake, [through]) == [False] and reflections.get("r").status == "needs_refresh"
    assert reflections.refresh()[0].mode == "full" and compare(lake, [through, alone]) == [True, False]

    for old, new in (("qty", "was"), ("product", "qty"), ("was", "product")):
        spark.sql(f"ALTER TABLE {star}.orders RENAME COLUMN {old} TO {new}")
    assert lake.explain(f"SELECT max(qty) FROM {star}.orders").reflection is None
    assert reflections.drop("r") and len(lake.tables(star)) == 4


def test_a_table_that_is_joined_twice_and_what_is_refused(lake, spark, star):
    twice = "{0}.orders o JOIN {0}.customers {1} ON o.customer = a.id JOIN {0}.customers {2} ON o.product = b.id"
    lake.create_view(f"{star}.both", f"SELECT a.segment, b.nation, qty FROM {twice.format(star, 'a', 'b')}")
    lake.table(f"{star}.both").reflections.create("r", dimensions=["segment", "nation"], measures="qty")
    turned = f"{star}.customers b, {star}.customers a, {star}.orders o WHERE b.id = o.product AND a.id = o.customer"
    queries = [f"SELECT {column}, sum(qty) FROM {turned} GROUP BY 1" for column in ("a.segment", "b.segment")]
    assert compare(lake, queries) == [True, False]
    for query, part in {
        "SELECT kind, max(qty) AS qty FROM {0}.orders GROUP BY 1": "Aggregate",
        "SELECT * FROM {0}.orders WHERE customer IN (SELECT id FROM {0}.customers)": "a subquery",
        "SELECT * FROM {0}.orders WHERE at < now()": "the time",
    }.items():
        lake.create_view(f"{star}.odd", query.format(star), replace=True)
        with pytest.raises(ice.UsageError, match=part):
            lake.sql(f"ALTER VIEW {star}.odd CREATE AGGREGATE REFLECTION r USING MEASURES (qty)")


@pytest.mark.core
def test_a_materialized_view_answers_its_own_query(lake, spark, ns):
    orders = lake.create_table(f"{ns}.orders", spark.sql(ORDERS.format(0, 30)))
    ranked = f"WITH o AS (SELECT * FROM {ns}.orders) SELECT id, rank() OVER (PARTITION BY kind ORDER BY id) AS r FROM o"
    top = f"SELECT customer, count(*) AS n, max(year(at)) y FROM {ns}.orders GROUP BY 1 ORDER BY n, 1 DESC LIMIT 4"
    lake.materialize(f"{ns}.ranked", ranked), lake.materialize(f"{ns}.top", top)
    lake.sql(
        f"CREATE MATERIALIZED VIEW {ns}.some (CONSTRAINT c EXPECT (id > 5) ON VIOLATION DROP ROW)"
        f" AS SELECT id FROM {ns}.orders"
    )

    def used(query):
        ours, sparks = lake.sql(query), spark.sql(query)
        assert ours.schema == sparks.schema and bag(ours) == bag(sparks)
        assert "ORDER BY n" not in query or ours.collect() == sparks.collect()
        return (lake.explain(query).reflection or "").rpartition(".")[2]

    wrapped = f"SELECT max(r) FROM ({ranked.lower()}) t WHERE id > 3"
    assert [used(query) for query in (ranked, wrapped, top)] == ["ranked", "ranked", "top"]
    assert [
        used(query)
        for query in (top.replace("LIMIT 4", "LIMIT 5"), ranked.replace("kind", "qty"), f"SELECT id FROM {ns}.orders")
    ] == [""] * 3
    with settings(spark, {"spark.sql.session.timeZone": "America/Lima"}):
        assert used(top) == ""
    orders.delete("id = 1")
    assert used(top) == "" and lake.refresh(f"{ns}.top").ok and used(top) == "top"


def test_a_view_answers_no_query_whose_names_moved_and_keeps_nan_and_minus_zero(lake, spark, ns):
    def right(query):
        assert sorted(map(repr, lake.sql(query).collect())) == sorted(map(repr, spark.sql(query).collect()))
        return lake.explain(query).reflection is not None

    now, old = (
        lake.create_table(f"{ns}.{name}", spark.sql(f"SELECT * FROM VALUES {rows} t(k, x)"))
        for name, rows in (("now", "(1, double('NaN')), (2, 0D), (4, 1D)"), ("old", "(1, 0D), (3, 0D)"))
    )
    fresh, signed = f"SELECT k FROM {ns}.now EXCEPT SELECT k FROM {ns}.old", f"SELECT k, x * -1 AS y FROM {ns}.now"
    lake.materialize(f"{ns}.fresh", fresh), lake.materialize(f"{ns}.signed", signed)
    assert right(fresh) and all(right(f"SELECT * FROM ({signed}) WHERE {where}") for where in ("y > 5", "y = 0"))
    now.rename(f"{ns}.was"), old.rename(f"{ns}.now"), lake.table(f"{ns}.was").rename(f"{ns}.old")
    assert not right(fresh)


def test_guards_settings_and_days_before_1970(lake, spark, ns):
    rows = "(1, '5', 10, TIMESTAMP '1969-12-31 23:59:59.5'), (2, 'x', NULL, NULL), (3, '9', 4, TIMESTAMP '2020-01-01')"
    facts = lake.create_table(f"{ns}.o", spark.sql(f"SELECT * FROM VALUES {rows} t(k, s, q, at)"))
    lake.create_table(f"{ns}.c", spark.sql("SELECT * FROM VALUES (1, 1), (2, 1), (3, 0) t(id, n)"))
    view = f"SELECT *, to_json(struct(q)) AS js FROM {ns}.o JOIN {ns}.c ON k = id"
    lake.create_view(f"{ns}.v", view)
    clauses = "DIMENSIONS (s, n, k, js, at BY DAY) MEASURES (q)"
    lake.sql(f"ALTER VIEW {ns}.v CREATE AGGREGATE REFLECTION r USING {clauses}")
    facts.reflections.create("days", dimensions="at BY DAY")
    guarded = [
        f"SELECT sum(q) FROM (SELECT * FROM {ns}.o WHERE s <> 'x') JOIN {ns}.c ON k = id AND CAST(s AS int) > 0",
        f"SELECT sum(q) FROM {ns}.v WHERE k / n >= 1 AND n <> 0",
    ]
    as_json = f"SELECT js, sum(q) FROM {ns}.v GROUP BY 1"
    assert_rewritten(lake, [*guarded, as_json])
    with settings(spark, {"spark.sql.jsonGenerator.ignoreNullFields": "false"}):
        assert compare(lake, [as_json]) == [False]
    days = [f"SELECT from_unixtime(unix_timestamp(at), 'yyyy-MM-dd'), count(*) FROM {ns}.{t} GROUP BY 1" for t in "ov"]
    assert compare(lake, days) == [False, False]
    assert compare(lake, [f"SELECT sum(IF(s = 'x', q, try_cast('0.0' AS int))) FROM {ns}.v"]) == [False]

    lake.create_view(f"{ns}.v", f"{view} LIMIT 1", replace=True)
    assert lake.refresh(f"{ns}.v__r__data").ok and lake.sql(f"SHOW REFLECTIONS ON {ns}.v").first().status == "broken"
