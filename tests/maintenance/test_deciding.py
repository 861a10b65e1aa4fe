"""The policy and the planners, on metadata that is written out by hand. No JVM starts."""

import datetime as dt
import json
import re
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter

import spark_ice as ice
from spark_ice.engine.maintenance.listing import Manifest, StoredFile
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import Policy, PolicyOptions, planner
from spark_ice.maintenance.orphans import unused
from spark_ice.maintenance.policy import Upkeep
from spark_ice.maintenance.retention import plan_expiry

DAY = 86_400_000


def state(refs=None, properties=None, more=(), **raw):
    """Main has the snapshots 1 to 10, each made on the day of its number. Today is the 11th."""
    commits = [(n, n - 1 or None, n, {}) for n in range(1, 11)] + list(more)
    snapshots = [
        {"snapshot-id": n, "parent-snapshot-id": parent, "timestamp-ms": day * DAY, "summary": summary}
        for n, parent, day, summary in commits
    ]
    schema = {"fields": [{"id": 1, "name": "id"}, {"id": 2, "name": "the v"}]}
    base = {"format-version": 2, "location": "/t", "current-snapshot-id": 10, "schema": schema}
    return TableState({**base, "snapshots": snapshots, "refs": refs, "properties": properties, **raw}, "/t/v9.json")


def ref(snapshot, kind, **retention):
    return {"snapshot-id": snapshot, "type": kind, **{k.replace("_", "-"): v for k, v in retention.items()}}


def consumer(position):
    record = {"v": 1, "name": "copy", "kind": "replica", "ref": "main", "snapshot": position, "at_ms": 0}
    return {"spark-ice.consumer.a": json.dumps(record)}


@pytest.mark.parametrize(
    ("table", "policy", "staying"),
    [
        (state(), {}, {7, 8, 9, 10}),
        (state(), {"keep_for": "0s", "keep_snapshots": 2}, {9, 10}),
        (state(properties={"history.expire.max-snapshot-age-ms": str(2 * DAY + 1)}), {}, {9, 10}),
        (state(properties={"history.expire.min-snapshots-to-keep": "3"}), {"keep_for": "0s"}, {8, 9, 10}),
        (state({"main": ref(10, "branch", min_snapshots_to_keep=3)}), {"keep_for": "0s"}, {8, 9, 10}),
        (state({"a": ref(2, "tag"), "b": ref(3, "tag", max_ref_age_ms=DAY)}), {"keep_for": "0s"}, {2, 10}),
        (state({"dev": ref(4, "branch", max_snapshot_age_ms=8 * DAY + 1)}), {"keep_for": "0s"}, {3, 4, 10}),
        (state(more=[(20, 9, 9, {"wap.id": "x"}), (21, 9, 9, {})]), {"keep_for": "1d"}, {10, 20}),
        (state({"main": ref(10, "branch", max_snapshot_age_ms=1)}, consumer(8)), {}, {8, 9, 10}),
        (state(properties=consumer(20), more=[(20, 3, 4, {})]), {"keep_for": "0s"}, {10, 20}),
    ],
)
def test_what_expiry_keeps(table, policy, staying):
    assert table.snapshots.keys() - plan_expiry(table, Policy(**policy), 11 * DAY).snapshots == staying


@pytest.mark.parametrize(
    ("refs", "properties", "staying"),
    [
        (None, None, {9, 10}),
        (None, {"history.expire.max-snapshot-age-ms": "-1"}, {9, 10}),
        ({"main": ref(10, "branch", min_snapshots_to_keep=4)}, None, {7, 8, 9, 10, 20}),
        ({"main": ref(10, "branch", max_snapshot_age_ms=3 * DAY + 1)}, None, {8, 9, 10, 20}),
        ({"main": ref(8, "branch"), "dev": ref(10, "branch")}, None, {*range(1, 11), 20}),
    ],
)
def test_upkeep_keeps_a_rolled_back_commit_as_long_as_its_peers_on_main(refs, properties, staying):
    table = state(refs, properties, more=[(20, 7, 8, {})])
    upkeep = Upkeep(keep_snapshots=2)
    plan = plan_expiry(table, upkeep.policy(Policy()), 11 * DAY, upkeep=upkeep)
    tagged = {tag.snapshot_id for tag in plan.refs.values()}
    assert table.snapshots.keys() - plan.snapshots == staying | tagged and 20 not in tagged


def test_a_pin_outlives_its_age_while_its_consumer_is_on_record():
    pins = {f"ice_pin_a_{n}": ref(n, "tag", max_ref_age_ms=1) for n in (2, 3)}
    plan = plan_expiry(state(pins, consumer(3)), Policy(), 11 * DAY)
    assert (plan.lapsed, plan.snapshots) == (("ice_pin_a_2",), {1, 2})
    assert "3 kept for the replica copy" in plan.reason


def test_the_stored_policy_has_a_version_and_only_the_given_keys():
    stored = Policy(keep_for=dt.timedelta(hours=36), target_file_size="1MiB", skip="orphans").properties()
    assert json.loads(stored["spark-ice.maintenance"]) == {
        "v": 1,
        "skip": ["orphans"],
        "target_file_size": 1 << 20,
        "keep_for": "36h",
    }
    whole = Policy(keep_for=None, retries=0).over(Policy.stored(state(properties=stored)))
    assert (whole.keep_for, whole.retries, whole.skip, whole.target_file_size) == (None, 0, ("orphans",), 1 << 20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"v":2}', "format version 2"),
        ("7d", "damaged"),
        ('{"v":1,"keep_fr":"7d"}', "Did you mean 'keep_for'"),
        ('{"v":1,"keep_for":7}', "not a duration"),
        ('{"v":1,"orphan_age":"23h"}', "under 24 hours"),
        ('{"v":1,"skip":["orfans"]}', "Did you mean 'orphans'"),
    ],
)
def test_a_bad_stored_policy_is_named(text, message):
    with pytest.raises(ice.ConfigError, match=f"spark-ice.maintenance.*{message}"):
        Policy.stored(state(properties={"spark-ice.maintenance": text}))


def test_a_bad_retention_property_is_named():
    with pytest.raises(ice.ConfigError, match="max-snapshot-age-ms must be a whole number, not '7d'"):
        plan_expiry(state(properties={"history.expire.max-snapshot-age-ms": "7d"}), Policy(), 11 * DAY)


def test_the_strategy_follows_the_table_unless_it_is_given():
    def order(table=None, **policy):
        return planner.compaction_order(table or state(), Policy(**policy))

    assert order() == ("binpack", None) and order(state(**{"default-sort-order-id": 1})) == ("sort", None)
    assert order(sort_by=["the v", "id DESC"]) == ("sort", "`the v`, id DESC")
    assert order(strategy="zorder", sort_by=["ID", "the v"]) == ("zorder", "zorder(`id`, `the v`)")
    for wrong in ({"strategy": "sort"}, {"strategy": "binpack", "sort_by": "id"}, {"sort_by": "nothing DESC"}):
        with pytest.raises(ice.UsageError):
            order(**wrong)


def test_only_many_small_manifests_of_one_kind_are_merged():
    def chosen(*groups):
        listed = [Manifest(f"{spec}-{n}", size, spec) for spec, count, size in groups for n in range(count)]
        return len(planner.plan_manifests(state(), Policy(), listed).files)

    assert [chosen((0, 19, 9), (1, 19, 9)), chosen((0, 30, 7 << 20)), chosen((0, 20, 9), (1, 3, 9))] == [0, 0, 20]


def test_a_file_under_another_spelling_is_no_orphan():
    names = ["data/a", "data/b c", "real/c", "data/stray", "data/_k=1/stray", "_tmp/x", "metadata/version-hint.text"]
    files = [StoredFile(f"s3://b/t/{name}", 1, 5) for name in names] + [StoredFile("s3://b/t/data/young", 1, 9)]
    used = ["s3a://alias/t//data/a", "s3://b/t/data/b%20c", "s3://b/t/link/c"]
    found = unused("s3://b/t/", files, used, 9)
    assert [file.location for file in found] == ["s3://b/t/data/stray", "s3://b/t/data/_k=1/stray"]


def test_every_key_of_the_policy_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs/maintenance.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page.partition("## The policy")[2], re.MULTILINE)) >= {
        *Policy.model_fields
    }


def test_the_typed_options_are_the_keys_of_the_policy():
    hints = get_type_hints(PolicyOptions)
    assert list(hints) == list(Policy.model_fields) and not PolicyOptions.__required_keys__
    for key, field in Policy.model_fields.items():
        assert TypeAdapter(hints[key]).validate_python(field.default, strict=True) == field.default
