"""What is decided without Spark: whether a batch fits its table, which snapshots may go, and a job file's meaning."""

import datetime as dt
import json
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.engine.streams import Planned
from spark_ice.iceberg.state import TableState
from spark_ice.maintenance import Policy
from spark_ice.maintenance.retention import plan_expiry
from spark_ice.maintenance.upkeep import UpkeepNote, run_upkeep
from spark_ice.publish.ledger import Receipt
from spark_ice.runner.files import load_job
from spark_ice.streaming import Batch, KafkaSource, Upkeep
from spark_ice.streaming.batches import Mark
from spark_ice.streaming.guard import batch_fault

DAY = 86_400_000
NOW = 100 * DAY
READER = {"spark-ice.consumer.a": '{"v":1,"name":"reader","kind":"function","ref":"main","snapshot":2,"at_ms":0}'}


def batch(number, start, end, query="q", latest=None):
    offsets = [(None if at is None else json.dumps({"t": {"0": at}}),) for at in (start, end, latest)]
    return Batch.of(Planned(query, "run", "/checkpoint", *offsets, {}), number, "s")


@pytest.mark.parametrize(
    ("coming", "fault"),
    [
        (batch(5, 10, 20), None),
        (batch(6, 20, 30), None),
        (batch(6, 20, 20), None),
        (batch(5, 10, 25), "other records"),
        (batch(5, 10, 15), "other records"),
        (batch(6, 25, 30), "does not begin where"),
        (batch(6, 15, 30), "does not begin where"),
        (batch(4, 5, 10), "rewound"),
        (batch(7, 30, 40), "rolled back"),
        (batch(6, 20, 30, query="other"), "another checkpoint"),
    ],
)
def test_only_the_last_batch_and_its_exact_successor_fit(coming, fault):
    found = batch_fault(Mark.of(batch(5, 10, 20), None, 10, 0), coming)
    assert found is None if fault is None else fault in found


def test_offsets_are_compared_by_value_and_tell_how_far_behind_a_batch_is():
    plans = (Planned("q", "r", "c", (None,), (end,), (None,), {}) for end in ('{"a":1,"b":2}', '{"b": 2, "a": 1}'))
    assert len({Batch.of(plan, 0, "s").key for plan in plans}) == 1
    assert (batch(1, 5, 10, latest=25).behind, batch(1, 5, 10).behind) == (15, None)


def history(count, refs=(), properties=(), extra=(), by_others=()):
    """Snapshots 1 to `count` on main, an hour apart."""
    own = {"operation": "append", **Receipt("main", "line", 1, {}, {"stream s": 1}).summary()}
    snapshots = [
        {
            "snapshot-id": number,
            "parent-snapshot-id": number - 1 or None,
            "timestamp-ms": NOW - (count - number) * DAY // 24,
            "summary": {"operation": "append"} if number in by_others else own,
        }
        for number in range(1, count + 1)
    ]
    raw = {"location": "t", "format-version": 2, "current-snapshot-id": count, "snapshots": [*snapshots, *extra]}
    return TableState({**raw, "refs": dict(refs), "properties": dict(properties)}, "")


@pytest.mark.parametrize(
    ("state", "keep_for", "expired"),
    [
        (history(6), None, {1, 2, 3, 4}),
        (history(2), None, set()),
        (history(6), dt.timedelta(hours=3.5), {1, 2}),
        (history(6, properties={"history.expire.max-snapshot-age-ms": str(DAY)}), None, set()),
        (history(6, properties={"history.expire.min-snapshots-to-keep": "5"}), None, {1}),
        (history(6, {"main": {"snapshot-id": 6, "type": "branch", "min-snapshots-to-keep": 4}}), None, {1, 2}),
        (history(6, {"pin": {"snapshot-id": 2, "type": "tag"}}), None, {1, 3, 4}),
        (history(6, {"dev": {"snapshot-id": 2, "type": "branch"}}), None, {3, 4}),
        (history(6, by_others={2}), None, {1, 3, 4}),
        (history(6, by_others={4, 5, 6}), None, {1, 2}),
        (history(3, extra=[{"snapshot-id": 9, "timestamp-ms": NOW - DAY}]), None, {1, 9}),
        (history(3, extra=[{"snapshot-id": 9, "timestamp-ms": NOW - DAY, "summary": {"wap.id": "x"}}]), None, {1}),
        (history(6, properties=Policy(keep_for="14d").properties()), None, set()),
        (history(6, properties=Policy(keep_snapshots=5).properties()), None, {1}),
        (history(6, properties=Policy(keep_for="0s", keep_snapshots=1).properties()), "150m", {1, 2, 3}),
        (history(6, {"main": {"snapshot-id": 6, "type": "branch", "min-snapshots-to-keep": 1}}), None, {1, 2, 3, 4}),
        (history(6, properties=READER), None, {1, 3, 4}),
        (history(6, {"ice_pin_a_2": {"snapshot-id": 2, "type": "tag", "max-ref-age-ms": 1}}, READER), None, {1, 3, 4}),
        (history(6, {"ice_history_2": {"snapshot-id": 2, "type": "tag"}}), None, {1, 2, 3, 4}),
    ],
)
def test_expiry_minds_refs_receipts_and_the_tables_own_retention(state, keep_for, expired):
    upkeep = Upkeep(keep_snapshots=2, keep_for=keep_for)
    assert plan_expiry(state, upkeep.policy(Policy.stored(state)), NOW, (), upkeep).snapshots == expired


def test_upkeep_follows_the_stored_policy_but_never_does_its_heavy_work():
    policy = Upkeep().policy(Policy(skip="expiry", rewrite_all=True, sort_by="id", min_input_files=3, stage_idle="0s"))
    assert not any(map(policy.allows, ("expiry", "stages", "orphans"))) and policy.allows("compaction")
    assert (policy.rewrite_all, policy.sort_by, policy.min_input_files) == (False, ("id",), 3)
    assert not Upkeep().policy(Policy(only="expiry")).allows("compaction")
    assert not Upkeep(compact=False).policy(Policy(only="compaction")).allows("compaction")


def test_upkeep_that_is_not_due_does_not_touch_the_table():
    note = f'{{"v":1,"at_ms":{NOW - DAY // 2}}}'
    assert UpkeepNote(NOW - DAY // 2).text() == note
    assert run_upkeep(None, Upkeep(every_commits=13), history(30, properties={"spark-ice.upkeep": note})) is None


def test_the_example_job_loads():
    path = Path(__file__).parents[2] / "conf/jobs/stream.toml"
    job = load_job(path)
    assert (job.connectors(), job.trigger, job.upkeep.keep_for) == (
        {"kafka"},
        dt.timedelta(seconds=30),
        dt.timedelta(hours=2),
    )
    assert job.checkpoint == str(path.parent / "checkpoints/events") and job.columns.startswith("id bigint")


def test_a_kafka_source_subscribes_in_one_way_and_hides_its_secrets():
    with pytest.raises(ice.ConfigError, match="either topics or topic_pattern"):
        KafkaSource(bootstrap_servers="localhost:9092")
    source = KafkaSource(bootstrap_servers="b", topics="t", options={"kafka.sasl.jaas.config": "opensesame1"})
    assert source.topics == ("t",) and "opensesame1" not in repr(source)
