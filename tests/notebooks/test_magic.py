"""`%%sql` and the displays, in an IPython shell of this process."""

from html.parser import HTMLParser

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import spark_ice as ice
from tests.reflections.sales import reflections_read

MARKUP = "<img src=x onerror=alert(1)> $a$ &amp;"


class Page(HTMLParser):
    """What a browser would make of the HTML: its elements, and its pieces of text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def shell(lake, tmp_path):
    config = Config({"HistoryManager": {"enabled": False}})
    made = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path), user_ns={"lake": lake})
    made.run_cell("%load_ext spark_ice").raise_error()
    yield made
    made.cleanup()
    InteractiveShell.clear_instance()


def run(shell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


def html(shell, value):
    return shell.display_formatter.format(value)[0].get("text/html")


def test_values_and_names_stay_text(shell, lake, ns):
    values = f"'{MARKUP}' AS `<b>`, repeat('{MARKUP}', 3) AS `<b>`, NULL, 9007199254740993L, 1.10BD, X'00FF', array(1)"
    shown = run(shell, f"%%sql\nSELECT {values}, TIMESTAMP '0001-01-01 00:00:00'")
    for value in (shown, lake.sql(f"SELECT {values}, TIMESTAMP '0001-01-01 00:00:00'")):
        page = Page(html(shell, value))
        assert not page.tags & {"img", "b"}
        assert {MARKUP, MARKUP * 3, "<b>", "9007199254740993", "1.10", "00FF", "[1]"} <= set(page.texts)
        assert "0001-01-01 00:00:00" in page.texts
    assert MARKUP in repr(shown)
    table = lake.create_table(f"{ns}.t", lake.sql("SELECT 1 AS id"))
    tag = table.create_tag(MARKUP)
    for value in (tag, table.refs()):
        page = Page(html(shell, value))
        assert "img" not in page.tags and MARKUP in page.texts
    assert [html(shell, value) for value in ([], [tag, 1], lake.spark.readStream.format("rate").load())] == [None] * 3


def test_a_cell_runs_its_statements_through_the_lake(shell, ns):
    create = f"CREATE TABLE {ns}.t USING iceberg AS SELECT id, ';' AS k FROM range(0, 30, 1, 1)"
    assert run(shell, f"%%sql\n{create}; -- the end") is None
    run(shell, f"%%sql\nALTER TABLE {ns}.t CREATE AGGREGATE REFLECTION r USING DIMENSIONS (k)")
    count = f"SELECT count(*) AS n FROM {ns}.t"
    for options, read in (("", {"r"}), ("--no-reflections", set())):
        assert run(shell, f"%%sql --into rows {options}\n{count}") is None
        assert reflections_read(shell.user_ns["rows"]) == read
    stale = run(shell, f"%%sql --max-staleness 1h\nINSERT INTO {ns}.t VALUES (30, 'x'); {count}")
    assert repr(stale) == "n\n30\n(1 row)"
    assert repr(run(shell, f"%%sql --limit 2\nSELECT id FROM {ns}.t ORDER BY id DESC")) == (
        "id\n30\n29\n(the first 2 rows)"
    )


def test_a_wrong_cell_fails_with_a_message_and_no_traceback(shell, lake, capsys):
    def refused(cell):
        capsys.readouterr()
        assert not shell.run_cell(cell).success
        printed = "".join(capsys.readouterr())
        assert "Traceback" not in printed
        return printed

    assert "Statement 2 failed, after 1 ran" in refused("%%sql\nSELECT 1; SELECT * FROM no.such_table")
    assert "boom" in refused("%%sql\nSELECT raise_error('boom')")
    assert "second line" in refused("%%sql SELECT 1\nFROM t")
    assert "no statement" in refused("%%sql\n-- nothing")
    for option in ("--limit 0", "--limit x", "--into a.b", "--max-staleness soon"):
        assert option.split()[1] in refused(f"%%sql {option}\nSELECT 1")
    del shell.user_ns["lake"]
    assert "spark_ice.connect()" in refused("%%sql\nSELECT 1")
    shell.user_ns["dev"] = lake
    assert run(shell, "%%sql\nSELECT 1").rows == [("1",)]
    shell.user_ns["prod"] = ice.Lake(lake.spark)
    assert "--lake: dev, prod" in refused("%%sql\nSELECT 1")
    assert run(shell, "%%sql --lake prod\nSELECT 2").rows == [("2",)]
