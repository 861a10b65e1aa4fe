import csv
import datetime as dt
import gzip
import io
import random
from decimal import Decimal

import pytest

from tests.loading.reading import read, refusal, write

TABLE = "id int, name string, unit_price decimal(9,2)"
ROWS = [(1, "Zoë €", Decimal("1.50")), (2, None, Decimal("20.00"))]
CLEAN = "id,name,unit_price\n1,Zoë €,1.50\n2,,20\n"


@pytest.mark.core
def test_files_as_people_save_them_give_the_clean_rows(spark, tmp_path):
    files = {
        "clean [1] {a} 50%+é.CSV": CLEAN.encode("cp1252"),
        "excel.csv": "\ufeffSales;;\r\n;;\r\nUnit Price;NAME ;Id\r\n1.50;Zoë €;1\r\n \r\n20;;2\r\n;;\r\n",
        "unicode.txt": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "mac.csv": CLEAN.replace("\n", ",\r").replace(",", ", ").encode("cp1252"),
        "quoted.csv.gz": gzip.compress('\ufeff"id","name","unit_price"\n"1","Zoë €","1.5"\n"2","","2e1"'.encode()),
    }
    for name, content in files.items():
        write(tmp_path, name, content)
    assert read(spark, tmp_path, TABLE, encoding="cp1252")[1] == ROWS * len(files)


@pytest.mark.core
def test_fields_agree_with_pythons_csv_module_across_splits(spark, tmp_path):
    rng = random.Random(1)
    pieces = ["a", " ", ",", '"', '""', "\n", "\r\n", "\r", "\\", "é", "#", "\u2028", "\x85", "😀"]
    rows = [
        (n, *("x" * (n % 2) + "".join(rng.choices(pieces, k=rng.randrange(1, 6))) for _ in "ab")) for n in range(2000)
    ]
    rows.append((2000, 'long "' * 30_000, "z"))
    text = io.StringIO()
    csv.writer(text).writerows([("n", "a", "b"), *rows])
    path = write(tmp_path, "a.csv", text.getvalue() + '2001,5" nail,"two\n\nlines"\n2002,"",\0\n')
    session = spark.newSession()
    session.conf.set("spark.sql.files.maxPartitionBytes", "30000")
    found = read(session, path, "n int, a string, b string")[1]
    assert found == [*rows, (2001, '5" nail', "two\n\nlines"), (2002, "", "\0")]


def test_types_come_from_all_rows_and_keep_every_value(spark, tmp_path):
    header = "n,zip,big,price,ratio,day,local,instant,flag,code,none\n"
    common = "1,10001,1,2.50,1,2024-01-02,2024-01-02 03:04:05,2024-01-02T03:04:05Z,true,NA,\n"
    last = "2,01234,12345678901234567890,3,0.125,2024-01-03,2024-01-03,2024-01-02T03:04:05+01:00,FALSE,x,\n"
    schema, rows = read(spark, write(tmp_path, "a.csv", header + common * 3000 + last))
    assert schema == (
        "n bigint, zip string, big decimal(38,0), price decimal(18,2), ratio decimal(18,3), day date, "
        "local timestamp_ntz, instant timestamp, flag boolean, code string, none string"
    )
    assert rows[0][9] == "NA"
    assert rows[-1][1:6] == ("01234", 12345678901234567890, 3, Decimal("0.125"), dt.date(2024, 1, 3))
    assert rows[-1][7:] == ("2024-01-02 02:04:05", False, "x", None)


def test_a_new_table_refuses_every_ambiguous_column_at_once_and_options_settle_them(spark, tmp_path):
    path = write(tmp_path, "a.csv", "v;day;n;price\n1.1;01/02/2024;1;1.234,5\n1.10;03/04/2024;NA;2,25\n")
    version, day, missing, price = refusal(spark, path).splitlines()
    assert "a.csv, line 3, column 'v': '1.10'" in version and "--type v=string" in version
    assert "line 2" in day and "--date-format dd/MM/yyyy or --date-format MM/dd/yyyy" in day
    assert "line 3" in missing and "--null NA" in missing
    assert "--thousands . --decimal-mark ," in price
    options = {"types": {"v": "string"}, "date_format": "dd/MM/yyyy", "null_markers": "NA", "thousands": "."}
    assert read(spark, path, **options)[1] == [
        ("1.1", dt.date(2024, 2, 1), 1, 1234.5),
        ("1.10", dt.date(2024, 4, 3), None, 2.25),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '3,"a\nb",1\n\n4,d,1.0051\n', "line 7, column 'unit_price': '1.0051' would be rounded"),
        (CLEAN + "3,a\n", "line 4: '3,a' has 2 fields where 3 are expected, split at ','. Pass --short-rows null"),
        (CLEAN + "3,Lee, Ann,\n", "line 4: '3,Lee, Ann,' has 4 fields"),
        (CLEAN + '3,"open,1\n4,b,2\n', "line 4: '3,\"open,1\\n4,b,2' has a quote that is not closed"),
        (CLEAN + CLEAN, "line 4: the header appears again"),
        ("id,name,unit_price,\n1,a,2,x\n", "line 2: column 4 has a value but no name"),
        ("id,name,unit_price,tax\n1,a,2,3\n", "the table has no column 'tax'"),
        ("id,name\n1,a\n", "lacks the table's column 'unit_price'. Pass --missing-columns null"),
        ("id;name;unit_price\n1;a;1.250\n", "'1.250' may have a decimal point or a thousands separator"),
    ],
    ids=["rounded", "short", "long", "quote", "header", "unnamed", "unknown", "missing", "thousands"],
)
def test_a_row_that_does_not_fit_is_refused_with_its_line(spark, tmp_path, content, message):
    assert message in refusal(spark, write(tmp_path, "a.csv", content), TABLE)


def test_options_settle_the_layout(spark, tmp_path):
    path = write(tmp_path, "a.csv", 'x\n007:"say \\"a\\\\b\\"":z\n8: b \n2 records\n')
    options = {"delimiter": ":", "columns": ["key", "name", "other"], "header_line": 1, "footer_lines": 1, "trim": True}
    options |= {"backslash_escapes": True, "short_rows": "null", "extra_columns": "ignore", "missing_columns": "null"}
    found = read(spark, path, TABLE, rename={"key": "id"}, types={"id": "int"}, **options)
    assert found[1] == [(7, 'say "a\\b"', None), (8, "b", None)]
