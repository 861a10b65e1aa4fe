"""`spark-ice verify` and `spark-ice tree`, and the HTML that they and notebooks show."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from spark_ice.cli.main import main
from spark_ice.verify import tree
from tests.verify.forge import open_catalog, orders, write_orders

HOSTILE = "</svg><script>alert(1)</script>\"'[red]\x1b]0;title\x07\u202e"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPARK_ICE_PROFILE", raising=False)

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        return stop.value.code, output.out + output.err

    return command


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "lake").mkdir()
    return open_catalog(tmp_path / "lake")


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_json_and_the_exit_status_follow_the_verdict(run, forged):
    status, output = run("verify", forged.root, "--depth", "rows", "--json")
    report = json.loads(output)
    assert (status, report["ok"], report["rows"], report["not_checked"]) == (0, True, 20, [])
    forged.data_file().unlink()
    status, output = run("verify", forged.root, "--json")
    finding = json.loads(output)["findings"][0]
    assert (status, finding["rule"], finding["severity"], finding["refs"]) == (1, "F-EXISTS", "error", ["main"])
    assert {"path", "message", "expected", "found", "snapshots", "action"} <= finding.keys()
    status, output = run("verify", forged.root)
    for words in (str(forged.data_file()), "affects  main", "rollback_to_snapshot", "gives up 1 commit", "broken"):
        assert words in output


@pytest.mark.parametrize(
    "arguments", [["no/such/folder"], ["no.such_table"], ["copy", "--remap", "x"], ["copy", "--snapshot", "7"]]
)
def test_bad_input_is_a_usage_error(run, forged, arguments):
    status, output = run("verify", *arguments)
    assert (status, output[:6]) == (2, "error:")


def test_remap_takes_paths_with_equals_signs_and_strict_fails_on_gaps(run, forged):
    record = forged.new_file(orders([40]))
    forged.commit("append", [record | {"file_path": f"s3://old/day=1/{forged.local(record['file_path']).name}"}])
    assert [run("verify", "copy", *flags)[0] for flags in ([], ["--strict"])] == [0, 1]
    assert "not fully checked" in run("verify", "copy")[1]
    assert run("verify", "copy", "--strict", "--remap", f"s3://old/day=1={forged.root}/data")[0] == 0


def test_tables_are_found_by_name_and_by_namespace(run, catalog):
    write_orders(catalog)
    broken = write_orders(catalog, "shop.returns")
    Path(broken.metadata_location.removeprefix("file://")).unlink()
    assert run("verify", "shop.orders", "--warehouse", "lake")[0] == 0
    status, output = run("verify", "local.shop.returns", "--warehouse", "lake")
    assert (status, "register_table(table => 'local.shop.returns_recovered'" in output) == (1, True)
    status, output = run("verify", "shop", "--warehouse", "lake", "--json")
    assert (status, [(table["table"], table["ok"]) for table in json.loads(output)["tables"]]) == (
        1,
        [("local.shop.orders", True), ("local.shop.returns", False)],
    )
    assert "1 sound, 1 broken" in run("verify", "shop", "--warehouse", "lake")[1]
    assert "[first]" in run("tree", "shop.orders", "--warehouse", "lake")[1]
    assert run("tree", "shop", "--warehouse", "lake")[0] == 2


def test_the_tree_shows_every_level_with_decoded_partitions_and_bounds(run, forged):
    forged.commit("delete", [forged.equality_deletes({("id", 1): [2]})])
    forged.upgrade().commit("delete", forged.vectors((forged.data(), [1])))
    status, output = run("tree", forged.root)
    assert status == 0
    for words in (
        f"metadata {forged.file.name}",
        f"snapshot {forged.snapshot()['snapshot-id']}  [main] · delete",
        f"manifest list {forged.list_file().name}",
        f"delete manifest {forged.manifest_file().name}",
        "region=us",
        "id 0 … 8 · region eu · day 2026-01-01 … 2026-01-09 · price 3.0 … 12.0 (1 null)",
        "deletion vector",
        "by id",
        "shown above",
    ):
        assert words in output


def test_the_tree_shows_what_one_commit_added_and_removed(run, forged):
    removed, untouched, second = forged.data(), forged.data("us"), forged.snapshot()["snapshot-id"]
    forged.commit("overwrite", [forged.new_file(orders([40]))], remove=[removed["file_path"]])
    output = run("tree", forged.root, "--added")[1]
    assert f"{forged.last_added.name}  added · 1 row" in output and "removed · 5 rows" in output
    assert output.count("─ data ") == 2 and f"{Path(untouched['file_path']).name}  " not in output
    assert run("tree", forged.root, "--added", "--snapshot", second)[1].count("added · 5 rows") == 2


def test_a_huge_table_gives_a_short_tree_that_counts_what_it_leaves_out(run, forged):
    record = forged.data()
    for commit in range(12):
        forged.commit("append", [record | {"file_path": f"{record['file_path']}.{commit}.{n}"} for n in range(100)])
    output = run("tree", forged.root)[1]
    assert len(output.splitlines()) < 200
    assert all(words in output for words in ("… 95 more", "… 9 more", "… 8 more", "[first]"))
    assert json.loads(run("tree", forged.root, "--json", "--limit", "1")[1])["root"]["omitted"] == 13


def test_the_tree_goes_on_past_a_broken_manifest(run, forged):
    forged.manifest_file().unlink()
    status, output = run("tree", forged.root)
    assert (status, "problem The manifest is missing" in output, "region=eu" in output) == (0, True, True)


def test_names_and_values_stay_text_everywhere(run, forged, tmp_path):
    forged.commit("append", [forged.new_file(orders([40]), region=HOSTILE) | {"file_path": f"/{HOSTILE}"}])
    with forged.metadata() as document:
        document["schemas"][0]["fields"][0]["name"] = HOSTILE
        document["refs"][HOSTILE] = document["refs"]["main"]
        document["snapshots"][0]["summary"]["operation"] = HOSTILE
    for command in ("tree", "verify"):
        output = run(command, forged.root)[1]
        assert "[red]\\x1b]0;title" in output and all(char.isprintable() for char in output.replace("\n", ""))
    assert run("tree", forged.root, "--html", "page.html")[0] == 0
    for markup in (
        (tmp_path / "page.html").read_text(),
        tree(forged.root)._repr_html_(),
        forged.verify()._repr_html_(),
    ):
        page = Page(markup)
        assert "script" not in page.tags and "<script>alert(1)</script>" in page.text and "\u202e" not in markup


def test_the_page_is_self_contained_and_has_every_part(run, forged, tmp_path):
    forged.data_file().unlink()
    assert run("verify", forged.root, "--html", "page.html")[0] == 1
    page = Page(source := (tmp_path / "page.html").read_text())
    assert not page.attributes & {"src", "href"} and "url(" not in page.text
    assert page.tags.count("circle") == 2 and page.tags.count("summary") == page.tags.count("details") > 5
    for words in ("F-EXISTS", "tag first", "4 data files: ", "2 partitions", "region=us", "rollback_to_snapshot"):
        assert words in page.text
    assert f'{forged.data_file().name}</code> <span class="badge error">F-EXISTS' in source
    before = forged.file.read_bytes()
    assert (run("tree", forged.root, "--html", forged.file)[0], forged.file.read_bytes()) == (2, before)
