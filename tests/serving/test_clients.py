import datetime as dt
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pyhive import hive
from thrift.Thrift import TApplicationException
from thrift.transport.TTransport import TTransportException

from spark_ice.launch.jars import resolve_jars
from spark_ice.suggesting import suggest
from tests.conftest import JVM_OPTIONS
from tests.serving.clients import ask, beeline, connect, jdbc, sparks_own_server, wait_until
from tests.support import counting_jobs, values

TYPES = """
    SELECT true b, 1Y y, 2S s, 3 i, 4L l, 0.1F f, 1e-7D d, 0.00000001BD n, 'é' t, X'00FF' x,
        DATE '1500-01-02' dt,
        TIMESTAMP '2024-03-10 02:30:00.5' ts, TIMESTAMP_NTZ '2024-01-01 00:00:00' ntz,
        array('a', NULL) a, map(1, 2.50) m,
        named_struct('k', DATE '2024-01-01') st, INTERVAL 14 MONTHS ym, INTERVAL 26 HOURS ds, NULL v,
        double('NaN') nan"""
TYPES += f" UNION ALL SELECT {', '.join(['NULL'] * 20)} ORDER BY b DESC"
ENDLESS = "SELECT max(hash(id)) FROM range(0, 1000000000000, 1, 1)"


def running_jobs(spark):
    return list(spark.sparkContext.statusTracker().getActiveJobsIds())


@pytest.mark.core
@pytest.mark.parametrize("http", [False, True], ids=["binary", "http"])
def test_pyhive_gets_types_pages_errors_and_a_session_of_its_own(serve, lake, spark, ns, http):
    server = serve()
    lake.create_table(f"{ns}.t", values(spark, "(1, 'a')"))
    with connect(server, http=http, database=ns) as first, connect(server, http=http) as second:
        ask(first, "SET TIME ZONE 'Asia/Tokyo'")
        midnight = "SELECT timestamp_seconds(0)"
        assert [ask(one, midnight)[0][0].hour for one in (first, second)] == [9, 0]
        assert ask(first, "-- a comment\nSELECT * FROM t") == [(1, "a")]
        with pytest.raises(hive.OperationalError, match="TABLE_OR_VIEW_NOT_FOUND"):
            ask(second, "SELECT * FROM t")
        row, nulls = ask(second, TYPES)
        assert row[:12] == (
            *(True, 1, 2, 3, 4, 0.1, 1e-7, Decimal("0.00000001"), "é", b"\0\xff", "1500-01-02"),
            dt.datetime.fromisoformat("2024-03-10 02:30:00.500"),
        )
        assert row[13:16] == ('["a",null]', "{1:2.50}", '{"k":2024-01-01}') and set(nulls) == {None}
        for count, page in ((25_000, 4000), (2000, 1000), (20, 3)):
            cursor = second.cursor(arraysize=page)
            cursor.execute(
                f"SELECT nullif(id % 7, 0), id FROM (SELECT explode(sequence(0, {count - 1})) id) ORDER BY id"
            )
            assert cursor.fetchall() == [(id % 7 or None, id) for id in range(count)]
        assert (
            ask(second, f"SHOW TABLES IN {ns}") == [(ns, "t", False)] and ask(second, f"DESCRIBE {ns}.t")[0][0] == "id"
        )


def test_the_jdbc_driver_browses_reads_cancels_and_times_out(serve, lake, spark, ns):
    server = serve()
    lake.create_table(f"{ns}.t", "id bigint, price decimal(9, 2), tags array<string>")
    lake.materialize(f"{ns}.m", f"SELECT count(*) AS n FROM {ns}.t")
    lake.create_view(f"{ns}.v", "SELECT 1 AS one")
    browsing = ["product", f"schemas {ns}", f"tables {ns}", f"columns {ns}", "functions upp%", "others"]
    failing = [f"timeout {ENDLESS}", f"cancel {ENDLESS}", "SELECT nope", "DROP TABLE t"]
    lines = jdbc(f"jdbc:hive2://127.0.0.1:{server.port}/{ns}", *browsing, "SELECT id FROM range(20)", *failing)
    assert lines[:12] == [
        *("Spark SQL", f"{ns}|local", *(f"local|{ns}|{name}" for name in ("m|TABLE", "t|TABLE", "v|VIEW"))),
        *(
            f"local|{ns}|t|{name}"
            for name in ("id|-5|BIGINT|8", "price|3|DECIMAL(9,2)|9", "tags|2003|ARRAY<string>|null")
        ),
        *("null|null|upper", "18 true", "1 true", "6 false"),
    ]
    assert lines[12:33] == ["id bigint 0", *map(str, range(20))]
    assert [line.split()[:2] for line in lines[33:]] == [
        ["SQLTimeoutException", "null"],
        ["SQLException", "01000"],
        ["SQLException", "42703"],
        ["SQLException", "42501"],
    ]
    wait_until(lambda: not running_jobs(spark))


def test_beeline_over_http(serve, tmp_path):
    url = f"jdbc:hive2://127.0.0.1:{serve().http_port}/;transportMode=http;httpPath=cliservice"
    done = beeline(url, "SELECT nope", "SELECT 6 * 7 AS answer", home=tmp_path)
    assert "answer\n42\n" in done.stdout and "UNRESOLVED_COLUMN" in done.stderr, done.stdout + done.stderr


@pytest.mark.heavy
@pytest.mark.process
def test_types_and_values_are_those_of_sparks_own_server(serve, profile, tmp_path):
    settings, ours = {"spark.sql.session.timeZone": "America/New_York"}, serve().port
    with sparks_own_server(settings, resolve_jars(profile), tmp_path, ["--driver-java-options", JVM_OPTIONS]) as theirs:
        seen = []
        for port in (ours, theirs):
            cursor = hive.connect("127.0.0.1", port, configuration=settings).cursor()
            cursor.execute(TYPES)
            by_jdbc = jdbc(f"jdbc:hive2://127.0.0.1:{port}", "SET TIME ZONE 'Asia/Tokyo'", TYPES)
            seen.append((cursor.description, repr(cursor.fetchall()), by_jdbc))
    assert seen[0] == seen[1] and len(seen[0][2]) == 5 and "Exception" not in str(seen[0])


def test_a_repeat_is_cached_and_never_stale(serve, lake, spark, ns):
    table, connection = lake.create_table(f"{ns}.t", values(spark, "(1, 10)")), connect(serve())
    lake.create_view(f"{ns}.v", f"SELECT v FROM {ns}.t")
    query, first = f"SELECT sum(v) FROM {ns}.v", table.snapshot_id

    def twice(text=query):
        answer = ask(connection, text)
        with counting_jobs(spark) as jobs:
            again = ask(connection, text)
        return (answer[0][0], "cached") if not jobs and again == answer else (answer[0][0], "run")

    assert twice() == (10, "cached")
    table.append(values(spark, "(2, 5)"))
    assert twice() == (15, "cached")
    table.rollback(first)
    assert twice() == (10, "cached")
    for old, new in (("v", "w"), ("id", "v"), ("w", "id")):
        spark.sql(f"ALTER TABLE {table.name} RENAME COLUMN {old} TO {new}")
    assert twice() == (1, "cached")
    lake.create_view(f"{ns}.v", f"SELECT -v AS v FROM {ns}.t", replace=True)
    assert twice() == (-1, "cached")
    table.drop()
    lake.create_table(f"{ns}.t", values(spark, "(1, 7)"))
    assert twice() == (-7, "cached")
    for moving in ("rand()", "now()", "current_user()", "DATE 'today'"):
        assert twice(f"SELECT sum(v), {moving} FROM {ns}.t") == (7, "run")
    assert twice(f"SELECT sum(record_count) FROM {ns}.t.files") == (1, "run")


def test_what_a_client_does_next_spoils_neither_the_cache_nor_an_open_result(serve, lake, ns):
    server, once = serve(write=True), "SELECT to_csv(struct(X'41')) AS n{}"
    lake.create_view(f"{ns}.v", "SELECT 'old' AS x")
    first = connect(server, database=ns)
    assert [ask(first, statement) for statement in ("TABLE v", "USE local")] == [[("old",)], []]
    lake.create_view(f"{ns}.v", "SELECT 'new' AS x", replace=True)
    second = connect(server, database=ns)
    assert ask(second, "TABLE v") == [("new",)]
    ask(second, "DROP VIEW v")
    with pytest.raises(hive.OperationalError, match="NOT_FOUND"):
        ask(second, "TABLE v")
    assert ask(second, once.format(1)) == [tuple(lake.sql(once.format(2)).first())]

    (cursor := second.cursor()).execute("SELECT timestamp_seconds(0) FROM range(12000)")
    ask(second, "SET TIME ZONE 'Asia/Tokyo'")
    assert {row[0].hour for row in cursor.fetchall()} == {0}


def test_limits_are_refused_clearly_and_a_client_that_goes_is_cancelled(serve, spark):
    server = serve({"connections": 2, "rows": 15_000, "message_size": 2000, "silence": "1s", "open_statements": 2})
    first, second = connect(server), connect(server)
    with pytest.raises(TTransportException, match="limit of 2 connections"):
        connect(server)
    assert len(ask(first, "SELECT * FROM range(15000)")) == 15_000
    with pytest.raises(hive.OperationalError, match="limit of 15,000 rows"):
        ask(first, "SELECT * FROM range(0, 1000000000000, 1, 1)")
    with pytest.raises(hive.OperationalError, match="limit of 2 open statements"):
        for _ in range(3):
            first.cursor().execute("SELECT 1")
    with pytest.raises(TApplicationException, match="limit of 2,000 bytes"):
        ask(first, f"SELECT '{'x' * 100_000}'")

    second.cursor().execute(ENDLESS, async_=True)
    wait_until(lambda: running_jobs(spark))
    second._transport.close()
    wait_until(lambda: not running_jobs(spark))
    (cursor := connect(server, http=True).cursor()).execute(ENDLESS, async_=True)
    wait_until(lambda: running_jobs(spark))
    wait_until(lambda: not running_jobs(spark))
    assert "has not asked" in cursor.poll().errorMessage

    with pytest.raises(hive.OperationalError, match="limit of 0.5 s"):
        ask(connect(serve({"time": "500ms"}), auth="NOSASL"), ENDLESS)
    wait_until(lambda: not running_jobs(spark))


def test_a_stop_lets_the_statement_in_hand_finish(serve, spark):
    server = serve({"drain": "2m"})
    cursor, other = connect(server).cursor(), connect(server)
    cursor.execute("SELECT count(DISTINCT id % 100000) FROM range(5000000)", async_=True)
    (stopping := threading.Thread(target=server.stop)).start()
    wait_until(lambda: server._service.is_draining)
    with pytest.raises(hive.OperationalError, match="shutting down"):
        ask(other, "SELECT 1")
    assert cursor.fetchall() == [(100_000,)]
    stopping.join()


def test_the_log_proposes_reflections_that_then_answer_and_holds_no_value(lake_in, tmp_path):
    from spark_ice.serving import Server, ServerSettings

    with lake_in(tmp_path) as lake:
        facts = "SELECT id % 4 AS shop, CAST(id AS DECIMAL(9, 2)) total, timestamp_seconds(id) at FROM range(3000)"
        sales = lake.create_table("s.sales", lake.sql(facts))
        lake.create_table("s.shops", lake.sql("SELECT id AS shop, concat('city', id % 2) AS city FROM range(4)"))
        sales.reflections.create("idle", dimensions="total")
        queries = [
            "SELECT month(at), sum(total * (1 - total)) FROM s.sales WHERE shop <> 987654 GROUP BY 1 ORDER BY 1",
            "SELECT sum(CASE WHEN city = 'private' THEN total ELSE 0 END) FROM s.sales JOIN s.shops USING (shop)",
            "SELECT sum(total * 31337) FROM s.sales",
        ]

        def served():
            with Server(lake, ServerSettings(port=0)) as server, ThreadPoolExecutor(3) as clients:
                answers = list(clients.map(lambda query: ask(connect(server), query), queries))
                return answers, [
                    ask(connect(server), f"EXPLAIN {query}")[0][0].count("__data") > 0 for query in queries
                ]

        before, found = served()[0], suggest(lake)
        stored = str(lake.table("spark_ice.served_queries").properties)
        assert "city" in stored and not any(value in stored for value in ("987654", "private", "31337"))
        assert len(found.proposals) == 2 and all(0 < one.rows < 20 for one in found.proposals)
        for statement in (statement for one in found.proposals for statement in one.statements):
            lake.sql(statement)
        assert served() == (before, [True, True, False])
        after = suggest(lake)
        assert (after.proposals, after.unused) == ((), ("ALTER TABLE local.s.sales DROP REFLECTION idle",))
        assert lake.status().ok
