import datetime as dt
import http.client
import re
import signal
import ssl
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pyhive import hive
from thrift.transport.THttpClient import THttpClient
from thrift.transport.TSSLSocket import TSSLSocket
from thrift.transport.TTransport import TSaslClientTransport, TTransportException

import spark_ice as ice
from spark_ice.serving import hash_password, load_settings
from tests.conftest import JVM_OPTIONS
from tests.serving.clients import ask, connect
from tests.support import settings, values

HASH = hash_password("open sesame")
REFUSAL = "read-only|may not use|server (runs|reads|makes|does not)|own setting|is no query|like a path|not for a user"


def outcomes(connection, statements):
    """Those that the server let through, or that failed for another reason than a refusal."""
    found = {}
    for statement in statements:
        try:
            found[statement] = ask(connection, statement)
        except hive.OperationalError as error:
            if not re.search(
                REFUSAL + "|UNRESOLVED_ROUTINE|ROUTINE_NOT_FOUND", told := error.args[0].status.errorMessage
            ):
                found[statement] = told
    return found


def test_a_reader_changes_nothing_and_sees_no_file_or_secret(serve, lake, spark, ns, tmp_path, monkeypatch):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, 'a')"))
    lake.create_view(f"{ns}.sly", "SELECT reflect('java.lang.System', 'getenv', 'HOME') AS home")
    (tmp_path / "own.csv").write_text("hidden-text")
    before = table.handle.load().state.metadata_location
    with settings(spark, {"spark.my.password": "hidden-text"}):
        connection = connect(serve(), database=ns)
    refused = f"""
        INSERT INTO t VALUES (2, 'b'); WITH a AS (SELECT * FROM t) INSERT INTO t SELECT * FROM a;
        FROM t INSERT INTO t SELECT * INSERT INTO t SELECT *; DELETE FROM t; UPDATE t SET v = 'b'; DROP TABLE t;
        CREATE TABLE u AS SELECT 1; ALTER TABLE t CREATE BRANCH b; CACHE TABLE t; CREATE TEMPORARY VIEW w AS SELECT 1;
        INSERT OVERWRITE DIRECTORY '{tmp_path}/out' USING csv SELECT 1; CALL system.expire_snapshots('{ns}.t');
        EXPLAIN CALL system.expire_snapshots('{ns}.t'); EXPLAIN DELETE FROM t; EXECUTE IMMEDIATE 'DELETE FROM t';
        CREATE MATERIALIZED VIEW m AS SELECT 1; ALTER TABLE t CREATE AGGREGATE REFLECTION r USING DIMENSIONS (v);
        ADD JAR '{tmp_path}/a.jar'; LIST JAR; CREATE TEMPORARY FUNCTION f AS 'java.lang.Object'; DECLARE x = 1;
        SELECT TRANSFORM (id) USING 'cat' AS a FROM t; SELECT (SELECT TRANSFORM (1) USING 'cat' AS a);
        SELECT java_method('java.lang.System', 'getenv', 'HOME'); SELECT * FROM sly; SELECT from_xml('<a/>', 'a int');
        SELECT * FROM csv.`{tmp_path}/own.csv`; SELECT * FROM t WITH ('path' = '{tmp_path}');
        SET spark.sql.runSQLOnFiles = true; SET spark.sql.catalog.local.uri = x; RESET spark.sql.variable.substitute"""
    assert outcomes(connection, [text.strip() for text in refused.split(";")]) == {}
    asked = ["SET", "SET -v", "SET spark.my.password", "SELECT '${spark.my.password}'", "SET a = ${spark.my.password}"]
    asked += [f"SELECT * FROM IDENTIFIER('csv.`{tmp_path}/own.csv`')", "SHOW REFLECTIONS ON t"]
    told = outcomes(connection, asked)
    assert "hidden-text" not in str(told) and told["SET spark.my.password"] == [("spark.my.password", "<undefined>")]
    assert table.handle.load().state.metadata_location == before and not (tmp_path / "out").exists()


def test_users_are_kept_to_their_namespaces_and_only_a_writer_writes(serve, lake, spark, ns, tmp_path):
    other = f"{ns}x"
    lake.create_table(f"{ns}.t", values(spark, "(1, 'a')"))
    lake.create_table(f"{other}.t", values(spark, "(2, 'b')", "id, classified"))
    lake.create_view(f"{ns}.over", f"SELECT * FROM {other}.t")
    lake.create_view(f"{other}.v", "SELECT 1 AS one")
    limited = {"password_hash": HASH, "namespaces": [ns]}
    server = serve(users={"ana": limited, "bo": {**limited, "write": True}, "all": {"password_hash": HASH}})
    for login in (("ana", "wrong"), ("eve", "open sesame"), ("ana", None)):
        with pytest.raises(TTransportException, match="name or password"):
            connect(server, *login)
    with pytest.raises(TTransportException):
        connect(server, auth="NOSASL")
    ana, bo, everything = (connect(server, name, "open sesame", http=name == "bo") for name in ("ana", "bo", "all"))
    assert ask(everything, f"SELECT * FROM {other}.t") == [(2, "b")]
    reads = f"""
        SELECT * FROM {other}.t; SELECT nope FROM local.{other}.t; SELECT * FROM over; SELECT * FROM {other}.t.files;
        WITH a AS (SELECT * FROM {other}.t) SELECT * FROM a; SELECT (SELECT max(id) FROM {other}.t);
        SELECT * FROM {other}.t VERSION AS OF 'main'; SELECT * FROM IDENTIFIER('{other}.t'); DESCRIBE {other}.t;
        SHOW TABLES IN {other}; SHOW CREATE TABLE {other}.t; USE {other}; USE local; SHOW REFLECTIONS ON {other}.t;
        EXPLAIN SELECT * FROM {other}.t; SHOW TBLPROPERTIES {other}.t; SHOW VIEWS IN {other};
        DESCRIBE {other}.v; SHOW CREATE TABLE {other}.v; DESCRIBE QUERY SELECT * FROM over"""
    assert outcomes(ana, [*map(str.strip, reads.split(";")), "DELETE FROM t"]) == {}
    assert ask(ana, "SHOW DATABASES") == [(ns,)] and ask(ana, "SELECT * FROM t") == [(1, "a")]

    writes = f"""
        INSERT INTO {other}.t VALUES (3, 'c'); INSERT INTO t SELECT * FROM over; DROP TABLE {other}.t;
        CREATE TABLE u AS SELECT * FROM over; CREATE TABLE {other}.u (id int); CREATE VIEW w AS SELECT * FROM {other}.t;
        CREATE MATERIALIZED VIEW m AS SELECT * FROM over; ALTER TABLE t RENAME TO {other}.u;
        MERGE INTO t USING over o ON t.id = o.id WHEN MATCHED THEN DELETE; CALL system.expire_snapshots('{other}.t');
        CREATE TABLE u (id int) LOCATION '{tmp_path}'; CREATE TEMPORARY VIEW w USING csv OPTIONS (path '{tmp_path}');
        ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{tmp_path}'); ADD JAR '{tmp_path}/a.jar';
        CREATE TABLE u (as int) LOCATION '{tmp_path}'; CREATE TABLE u (id int) USING`orc`; CREATE VIEW w AS TABLE over;
        CREATE TABLE u (id int) TBLPROPERTIES (`write.data.path` = '{tmp_path}'); DROP VIEW {other}.v;
        CREATE MATERIALIZED VIEW m TBLPROPERTIES ('write.data.path' = '{tmp_path}') AS SELECT * FROM t;
        ALTER VIEW {other}.v SET TBLPROPERTIES ('k' = 'v'); ALTER VIEW over RENAME TO {other}.w;
        CREATE NAMESPACE {ns}.inner LOCATION '{tmp_path}'; CREATE GLOBAL TEMPORARY VIEW g AS SELECT 1"""
    assert outcomes(bo, map(str.strip, writes.split(";"))) == {}
    for statement in (
        "INSERT INTO t VALUES (2, 'b')",
        "CREATE TABLE u USING iceberg AS SELECT * FROM t",
        "MERGE INTO t USING u ON t.id = u.id AND u.id = 1 WHEN MATCHED THEN DELETE",
        "CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM t",
        "CREATE VIEW w AS SELECT * FROM m",
        "CREATE TABLE locations TBLPROPERTIES ('comment' = 'by path') AS SELECT 'InsertInto' AS identifier",
        "ALTER VIEW w SET TBLPROPERTIES ('k' = 'v')",
        "SHOW VIEWS",
        "DESCRIBE QUERY SELECT 'InsertInto'",
    ):
        ask(bo, statement)
    assert ask(ana, "SELECT * FROM w") == [(1,)]
    ask(bo, "CREATE TEMPORARY VIEW w AS SELECT 5")
    assert [ask(one, "SELECT * FROM w") for one in (bo, ana)] == [[(5,)], [(1,)]]


def test_both_transports_work_within_tls_and_no_web_page_gets_in(serve, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, pem = dt.datetime.now(dt.timezone.utc), serialization.Encoding.PEM
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now.replace(tzinfo=None) - dt.timedelta(1))
    made = made.not_valid_after(now + dt.timedelta(1)).sign(key, hashes.SHA256())
    (tmp_path / "cert").write_bytes(made.public_bytes(pem))
    (tmp_path / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    server = serve(tls={"certificate": tmp_path / "cert", "key": tmp_path / "key"})
    trust = ssl.create_default_context(cafile=tmp_path / "cert")
    trust.check_hostname = False
    socket = TSSLSocket("127.0.0.1", server.port, ssl_context=trust, validate_callback=lambda *_: None)
    binary = TSaslClientTransport(socket, "localhost", "hive", "PLAIN", username="ana", password="any")
    for transport in (binary, THttpClient(f"https://127.0.0.1:{server.http_port}/cliservice", ssl_context=trust)):
        assert ask(hive.connect(thrift_transport=transport), "SELECT 1") == [(1,)]
    page = http.client.HTTPSConnection("127.0.0.1", server.http_port, context=trust)
    page.request("POST", "/", b"x", {"Origin": "https://example.org"})
    assert page.getresponse().status == 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('address = "0.0.0.0"', "needs users"),
        (f'address = "0.0.0.0"\nusers.a.password_hash = "{HASH}"', "in the clear"),
        ('users.a.password_hash = "open sesame"', "no hash"),
        ("limits.row = 5", "rows"),
    ],
    ids=range(4),
)
def test_a_server_that_others_could_reach_unguarded_does_not_start(tmp_path, text, message):
    (tmp_path / "serve.toml").write_text(text)
    with pytest.raises(ice.ConfigError, match=message):
        load_settings(tmp_path / "serve.toml")


@pytest.mark.heavy
@pytest.mark.process
def test_the_command_serves_and_drains_on_sigterm(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_SUBMIT_OPTS", JVM_OPTIONS)
    command = [sys.executable, "-m", "spark_ice", "serve"]
    hashed = subprocess.run([*command, "--hash-password"], input="é pw\n", capture_output=True, text=True).stdout
    (tmp_path / "serve.toml").write_text(f'port = 0\nusers.ana.password_hash = "{hashed.strip()}"')
    command += ["--config", tmp_path / "serve.toml", "--warehouse", tmp_path / "lake"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            cursor = hive.connect("127.0.0.1", port, username="ana", password="é pw", auth="CUSTOM").cursor()
            cursor.execute("SELECT count(DISTINCT id % 1000) FROM range(20000000)", async_=True)
        finally:
            server.send_signal(signal.SIGTERM)
        assert cursor.fetchall() == [(1000,)]
    assert server.returncode == 0
