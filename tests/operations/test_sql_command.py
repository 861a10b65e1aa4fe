import csv
import io
import json

from tests.support import run_command

QUERY = (
    "SELECT * FROM VALUES (2, 'a;\"b\",\\nc', 12345678901234567890.10, map('k', 1), X'00ff'), (1, '', NULL, NULL, NULL)"
    " t(id, text, amount, m, b) ORDER BY id"
)


def test_statements_print_as_a_table_csv_or_json(lake, ns, capsys, monkeypatch, tmp_path):
    def sql(*words):
        return run_command(lake, capsys, monkeypatch, "sql", *words)

    script = tmp_path / "script.sql"
    script.write_text(
        f"CREATE TABLE {ns}.t (id int) USING iceberg; -- a; b\r\nINSERT INTO {ns}.t VALUES (7);\nTABLE {ns}.t;",
        "utf-8-sig",
    )
    status, out, _ = sql("--file", script)
    assert status == 0 and out.split()[::2] == ["id", "7"]
    rows = list(csv.reader(io.StringIO(sql(QUERY, "--format", "csv")[1])))
    assert rows[2] == ["2", 'a;"b",\nc', "12345678901234567890.10", '{"k":1}', "00FF"]
    assert sql(QUERY, "--format", "csv", "--limit", 1)[1] == 'id,text,amount,m,b\n1,"",,,\n'
    assert json.loads(sql(QUERY, "--json")[1], parse_float=str)[1]["amount"] == "12345678901234567890.10"
    assert "first 100 rows" in sql("SELECT * FROM range(500)")[2]
    status, _, error = sql(f"INSERT INTO {ns}.t VALUES (8); SELECT nope; DROP TABLE {ns}.t")
    assert status == 2 and "Statement 2 failed, after 1 ran" in error and lake.table(f"{ns}.t").read().count() == 2
