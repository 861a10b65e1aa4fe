"""A program that was written against a release keeps working."""

import json

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.api.surface import options_of
from tests.compat.describe import describe, find
from tests.test_docs import BLOCK

# The release itself refused these, since the call sets them or they make no sense for it.
NEVER_TAKEN = {
    "Table.append": {"allow_schema_change"},
    "Table.merge": {"allow_schema_change"},
    "Lake.wap": {"audits"},
    "Table.adopt": {"position"},
    "Table.consume": {"position"},
    "Table.apply_snapshot": {
        *("sequence_by", "apply_as_deletes", "apply_as_truncates"),
        *("ignore_null_updates", "unchanged_columns", "key_change"),
    },
}


@pytest.fixture(scope="module")
def released(release):
    return json.loads(release.run("describe.py"))


def breaks(old, new):
    yield from (f"{name} is gone" for name in set(old["names"]) - set(new["names"]))
    for call, had in old["calls"].items():
        has = new["calls"].get(call)
        if has is None:
            yield f"{call} is gone"
            continue
        for name, (place, _) in had.items():
            if name not in has or place not in (None, has[name][0]):
                yield f"{call} lost or moved {name}"
        yield from (f"{call} requires {name}" for name in has if has[name][1] and not had.get(name, (0, False))[1])


def test_every_name_argument_flag_and_job_key_is_still_there(released):
    assert len(released["calls"]) > 150 and "spark-ice verify --depth" in released["names"]
    needed_then_too = {"spark_ice.cdc.debezium:Ingestion.start requires checkpoint"}  # it came through `**options`
    assert set(breaks(released, describe(released["paths"]))) - needed_then_too == set()


def test_each_kind_of_break_is_noticed():
    old = {"names": ["x"], "calls": {"f": {"a": [0, True], "b": [1, False], "c": [None, False]}, "g": {}}}
    new = {"names": [], "calls": {"f": {"b": [0, False], "a": [1, True], "d": [None, True]}}}
    lost = [f"f lost or moved {name}" for name in "abc"]
    assert sorted(breaks(old, new)) == [*lost, "f requires d", "g is gone", "x is gone"]


def test_every_option_that_was_handed_on_is_still_taken(released):
    refused = {
        call: set(names) - set(options_of(find(f"spark_ice:{call}"))) - NEVER_TAKEN.get(call, set())
        for call, names in released["options"].items()
    }
    assert all(released["options"].values()) and {call: names for call, names in refused.items() if names} == {}


@pytest.mark.heavy
def test_the_examples_of_its_manual_still_run(release, lake_in, tmp_path):
    ran = 0
    for page in (release.folder / "README.md", *sorted(release.folder.glob("docs/*.md"))):
        blocks = [
            b["text"] for b in BLOCK.finditer(page.read_text("utf-8")) if b["language"] == "python" and not b["idle"]
        ]
        if blocks and page.name != "formats.md":  # that one asserts a stored form, which may be migrated
            with lake_in(tmp_path / page.stem) as lake:
                names = {"__name__": "__main__", "lake": lake, "spark": lake.spark, "ice": ice, "audits": audits}
                exec(compile("\n".join(blocks), page, "exec"), names)
                ran += 1
    assert ran > 10
