"""What is decided before Spark reads a row."""

import gzip
import re

import pytest

from spark_ice.decoding.columns import Sighting, Tally
from spark_ice.decoding.files.dialect import sniff
from spark_ice.decoding.files.inputs import find_files
from spark_ice.decoding.files.scan import scan_file
from spark_ice.decoding.matching import pair
from spark_ice.errors import DataError, UsageError
from spark_ice.loading import LoadOptions, infer
from tests.loading.reading import write


def surveyed(folder, content, name="a.csv", **options):
    (file,) = find_files([write(folder, name, content)], None, [])
    found = scan_file(file, LoadOptions(**options))
    if found.fault:
        raise found.fault
    return found


def layout(folder, content, known=(), **options):
    return sniff("a.csv", surveyed(folder, content, **options).text, LoadOptions(**options), known, [])


@pytest.mark.parametrize(
    ("content", "delimiter", "first_line"),
    [
        ("id,name\n1,a\n", ",", 2),
        ("\ufeffid;name\r\n1,5;a,b\r\n", ";", 2),
        ("id\tname\r1\ta\r", "\t", 2),
        ("id|name\n1|a;b\n", "|", 2),
        ('"id" , "name"\n1,"a\nb"\n', ",", 2),
        ("sep=;\nid;name\n1;a\n", ";", 3),
        ("\n\nid,name\n1,a\n", ",", 4),
        ("Orders\n\nid,name\nx,a\n", ",", 4),
        ("Orders,\nid,name\n1,a\n", ",", 3),
        ("Orders\nid,name\n1,a\n", ",", 3),
        ("# Orders\n# March\nid,name\n1,a\n", ",", 4),
        ("Orders,\nMarch,\nid,name\n1,a\n", ",", 4),
        ("Orders\nMarch\n\nid,name\n1,a\n", ",", 5),
        ("Sales report\nMade 2026-01-01\nid,name\n1,a\n2,b\n", ",", 4),
        ("Sales report\n\nid, name\n1, a\n2, b\n", ",", 4),
        ("Orders, by month\nid;name\n1;a\n2;b\n", ";", 3),
        ("id,name\n1,a\n".encode("utf-16"), ",", 2),
    ],
)
def test_finds_the_delimiter_and_the_header(tmp_path, content, delimiter, first_line):
    found = layout(tmp_path, content)
    assert (found.delimiter, found.names, found.first_line) == (delimiter, ("id", "name"), first_line)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Stock\nMarch\nPart,Count\nBolt,12\nNut,\n", {}),
        ("Stock\n\npart, count\nbolt, 12\nnut, NA\nall, many\n", {"null_markers": ["NA"], "footer_lines": 1}),
        ("stock\nmarch\nDay, count\n2026-03-01, 12\n", {}),
    ],
)
def test_typed_columns_show_the_header_below_a_title(tmp_path, content, options):
    assert layout(tmp_path, content, **options).first_line == 4


@pytest.mark.parametrize(
    "content",
    [
        "# of items\nnuts, bolts\nscrews, nails\nhooks, eyes\n",
        "address\nMain St,north\nHigh St,12\nLow St,14\n",
        "Address\nMain St,north\nHigh St,12\nLow St,14\n",
        "Address\nMain St,North\nHigh St,12\nLow St,South\n",
        "Address\nThe Mill, Main St\n12, High St\n14, Low St\n",
        "name\n\nSmith,John\nDoe,Jane\nRoe,Rick\n",
        "Full name\n\nSmith,John\nDoe,Jane\nRoe,Rick\n",
    ],
)
def test_one_column_whose_values_hold_commas_is_not_split_below_its_name(tmp_path, content):
    with pytest.raises(DataError, match="line 1 or line [23].*--header-line"):
        layout(tmp_path, content)


def test_the_tables_columns_settle_the_header(tmp_path):
    content = "Exported by,ann\nNAME,Id,Unit Price\nx,y,z\n"
    assert layout(tmp_path, content, known=["id", "name", "unit_price"]).first_line == 3


def test_rows_above_a_repeated_header_are_not_taken_for_a_title(tmp_path):
    assert layout(tmp_path, "x,y\nid,name\nz,w\n", known=["id", "name"]).first_line == 2
    with pytest.raises(DataError, match="--header-line"):
        layout(tmp_path, "x,\nid,name\nz,w\n")


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        ("a,b;c\n1,2;3\n", "--delimiter", {"delimiter": ";"}),
        ("1,Ann\n2,Bo\n", "line 1: '1' looks like a value.*--header-line 0", {"header_line": 0, "columns": ["a", "b"]}),
        ("name\nLee, Ann\nChen, Bo\n", "line 1 or line 2.*--header-line", {"header_line": 1}),
        ("city\nBend, Ohio\nSalem, 97301\n", "line 1 or line 2.*--header-line", {"header_line": 1}),
        ("city\nOslo\n\nBend, Ohio\nSalem, 97301\nAda, 1\n", "line 1 or line 4.*--header-line", {"header_line": 1}),
        ("city\nOslo\nBend;Ohio\nSalem;97301\nAda;1\n", "line 1 or line 3.*--header-line", {"header_line": 1}),
        ("id,ID\n1,2\n", "'id' appears twice.*--columns", {"header_line": 1, "columns": ["a", "b"]}),
        ("item,n\na,1\nTotal,1\n\n", "line 3.*'Total'.*--footer-lines 1", {"footer_lines": 1}),
        (b"id,name\n1,a\n2,Zo\xeb\n", "line 3: the byte 0xEB after '2,Zo'.*--encoding cp1252", {"encoding": "cp1252"}),
        ("id,name\n1,a\n".encode("utf-16-be"), "--encoding utf-16-le or utf-16-be", {"encoding": "utf-16-be"}),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(tmp_path, content, message, cure):
    with pytest.raises(DataError, match=f"a.csv.*{message}"):
        layout(tmp_path, content)
    assert layout(tmp_path, content, **cure).names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"PK\x03\x04rest", "Excel"),
        ("a.csv", gzip.compress(b"a\n1\n"), "ends in .gz"),
        ("a.csv.gz", b"a\n1\n", "does not end in .gz"),
        ("a.csv.gz", gzip.compress(b"a\n1\n" * 99)[:-6], "cut short"),
        ("a.csv", b"a\n" * 600_000 + b"\xc3", "line 600001"),
        ("a.csv", "a\n\u0a15\u4e00\n".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=range(7),
)
def test_unreadable_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        surveyed(tmp_path, content, name)


def test_the_token_is_the_content_whatever_the_name_or_compression(tmp_path):
    plain = surveyed(tmp_path, "a\n1\n").token
    assert surveyed(tmp_path, gzip.compress(b"a\n1\n"), "b.txt.gz").token == plain
    assert surveyed(tmp_path, "a\n2\n").token != plain


def test_equal_files_in_different_partition_folders_are_different_data(tmp_path):
    for day in ("1", "2"):
        write(tmp_path, f"day={day}/a.csv", "a\n1\n")
    assert len({scan_file(file, LoadOptions()).token for file in find_files([tmp_path], None, [])}) == 2


def test_folders_and_globs_give_each_data_file_once(tmp_path):
    for name in ("b.csv", "x/a.csv", "_SUCCESS", ".b.csv.crc", "_draft.csv"):
        write(tmp_path, name, "a\n")
    notes = []
    found = find_files([tmp_path, f"{tmp_path}/*/*.csv"], None, notes)
    assert [file.base for file in found] == ["b.csv", "a.csv"]
    assert len(notes) == 1 and "_draft.csv" in notes[0]
    for path, message in (("*.orc", "No file"), ("_draft.csv", "Rename it")):
        with pytest.raises(UsageError, match=message):
            find_files([tmp_path / path], None, [])
    write(tmp_path, "_delta_log/0.json", "{}")
    with pytest.raises(UsageError, match="belongs to a table"):
        find_files([tmp_path], None, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimeter": ";"}, "delimeter"),
        ({"columns": ["a"]}, "--header-line"),
        ({"encoding": "nope"}, "not an encoding"),
        ({"time_zone": "Mars/Base"}, "not a time zone"),
        ({"date_format": "dd/MM/yy"}, "'yy'"),
        ({"date_format": "dd/mm/yyyy"}, "the month (MM)"),
        ({"timestamp_format": "dd/MM/yyyy hh:mm"}, "AM or PM"),
        ({"thousands": ",", "decimal_mark": ","}, "must differ"),
    ],
)
def test_wrong_options_are_usage_errors(options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        LoadOptions.parse(**options)


def test_names_match_across_case_and_word_breaks_but_never_twice():
    pairs, extra = pair("f", ["Unit Price", "ID", "qty", "x"], ["id", "unit_price", "n"], (), {"qty": "n"})
    assert (pairs, extra) == ({"unit_price": "Unit Price", "id": "ID", "n": "qty"}, ["x"])
    with pytest.raises(DataError, match="both 'id' and 'ID'.*--rename"):
        pair("f", ["id", "ID"], ["id"], (), {})
    assert pair("f", ["id", "ID"], ["id", "b"], (), {"ID": "b"})[0] == {"id": "id", "b": "ID"}


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("missing", "NA", "--null NA"),
        ("spelled number", "1,234", "--decimal-mark , or --thousands ,"),
        ("spelled number", "1.234,5", "--thousands . --decimal-mark ,"),
        ("spelled number", "12,5", "--decimal-mark ,"),
        ("text", "about 5", "not a plain number"),
    ],
)
def test_one_odd_value_does_not_turn_numbers_into_text(kind, value, message):
    tallies = [Tally("whole", 50, Sighting("f", 2, "1")), Tally(kind, 1, Sighting("f", 9, value))]
    with pytest.raises(DataError, match=f"f, line 9, column 'n': '{value}'.*{message}.*--type n=string"):
        infer.text_type("n", tallies, LoadOptions())


@pytest.mark.parametrize(
    ("marker", "file", "kind"),
    [
        ("_delta_log/0.json", "p=a/q=b/part.parquet", "Delta"),
        (".hoodie/hoodie.properties", "2024/01/part.parquet", "Hudi"),
        ("metadata/v1.metadata.json", "data/0101/p=a/part.orc", "Iceberg"),
        ("_spark_metadata/0", "p=a/part.csv", "Spark's file sink"),
    ],
)
def test_a_part_of_another_table_is_refused_however_it_is_named(tmp_path, marker, file, kind):
    path = write(tmp_path, f"table/{file}", "x")
    (tmp_path / "link").symlink_to(path.parent)
    assert find_files([path.parent], None, [])
    write(tmp_path, f"table/{marker}", "x")
    for name in (path, path.parent, path.parent / "*", tmp_path / "link"):
        with pytest.raises(UsageError, match=f"belongs to a table of {kind}"):
            find_files([name], None, [])
    assert find_files([write(tmp_path, "table/exports/a.csv", "x")], None, [])


def test_a_glob_skips_uncommitted_files_and_refuses_a_tables_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("out/day/a.csv", "out/_temporary/0/b.csv", "delta/c.parquet", "delta/_delta_log/0.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    for pattern in ("out/**/*.csv", "*/**/*.csv", f"{tmp_path}/out/**/*.csv", "./out/**/*.csv"):
        notes = []
        assert [file.base for file in find_files([pattern], None, notes)] == ["a.csv"] and "b.csv" in notes[0]
    with pytest.raises(UsageError, match="belongs to a table"):
        find_files(["delta/*.parquet"], None, [])
