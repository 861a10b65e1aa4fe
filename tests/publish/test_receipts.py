"""Receipts against a model that remembers everything, under random commits, rollbacks and expiry. No JVM."""

import json
import random

import pyarrow as pa
import pytest

import spark_ice as ice
from spark_ice.iceberg.state import Snapshot, TableState, now_ms
from spark_ice.publish import archive, ledger
from spark_ice.publish import receipts as looking_up
from spark_ice.publish.ledger import Ledger, Receipt
from spark_ice.publish.receipts import Receipts
from spark_ice.records.model import digest


class Side:
    def __init__(self):
        self.rows = []

    def append(self, values, comment, kept):
        self.rows = [*map(kept, self.rows), pa.table(values)]
        return self.rows[-1]

    def read(self):
        rows = pa.concat_tables([*self.rows, self.rows[0]])
        return rows.take(list(reversed(range(rows.num_rows))))  # other tools keep no order


class Table:
    def __init__(self, keeps_old_metadata):
        self.keeps_old_metadata = keeps_old_metadata
        self.snapshots, self.properties, self.head, self.files, self.count = [], {}, None, {}, 0
        self.ref, self.others = "main", {}
        self.truth, self.side, self.now = {None: {}}, Side(), now_ms()
        self.save()

    def save(self):
        log = [{"metadata-file": name} for name in self.files]
        heads = {**self.others, self.ref: self.head}
        raw = {"table-uuid": "u", "location": "l", "format-version": 2, "current-snapshot-id": heads["main"]}
        raw |= {"refs": {name: {"snapshot-id": at, "type": "branch"} for name, at in heads.items() if at}}
        raw |= {"snapshots": list(self.snapshots), "properties": dict(self.properties), "metadata-log": log}
        self.state = self.files[f"v{len(log)}"] = TableState(raw, f"v{len(log)}")

    def earlier(self, location):
        return self.files[location] if self.keeps_old_metadata else None

    def manifest_authors(self, snapshot_id):
        return set()

    def side_name(self, suffix):
        return ("ns", "t" + suffix)

    def side_table(self, parts, columns):
        return self.side

    def switch(self, ref):
        self.others[self.ref] = self.head
        self.ref, self.head = ref, self.others.pop(ref, self.others["main"])
        self.save()

    def commit(self, token=None, position=None, *, tokens=None, lands=True):
        """`tokens` gives each its end, or 0 to revoke it."""
        self.count += 1
        raw = {"snapshot-id": self.count, "parent-snapshot-id": self.head, "sequence-number": self.count}
        raw |= {"timestamp-ms": self.now, "summary": {}}
        ends, properties = {token: 2**62} if token else tokens or {}, {}
        if ends or position:
            receipts, positions = Receipts(self, self.ref), {position: self.count} if position else {}
            receipt = receipts.next({digest(name): end for name, end in ends.items()}, positions)
            raw["summary"] = receipt.summary()
            properties = receipts.properties(receipt, Snapshot.parse(raw))
        if lands:
            news = (
                {name: (self.count, end) for name, end in tokens.items()} if tokens else {token or position: self.count}
            )
            self.truth[self.count] = {**self.truth[self.head], **news}
            self.snapshots.append(raw)
            self.properties |= properties
            self.head = self.count
            self.save()


@pytest.mark.parametrize("keeps_old_metadata", [True, False])
def test_an_answer_is_right_or_refused_never_guessed(keeps_old_metadata):
    answered = refused = 0
    for seed in range(150):
        chance, table = random.Random(seed), Table(keeps_old_metadata)
        for _ in range(40):
            step = chance.choice(["token", "position", "position", "foreign", "foreign", "rollback", "expire"])
            if step in ("token", "position"):
                table.commit(**{step: f"{step}{chance.randrange(8 if step == 'token' else 2)}"})
            elif step == "foreign":
                table.commit()
            elif table.snapshots and step == "rollback":
                table.head = chance.choice(table.snapshots)["snapshot-id"]
            else:
                table.snapshots = [
                    s for s in table.snapshots if s["snapshot-id"] == table.head or chance.random() < 0.3
                ]
            table.save()
            receipts = Receipts(table)
            for name in ("token0", "token1", "token2", "position0", "position1"):
                try:
                    found = receipts.token(name) if name.startswith("token") else receipts.position(name)
                except ice.ReceiptUnprovable:
                    refused += 1
                else:
                    answered += 1
                    assert (found and found.snapshot_id) == table.truth[table.head].get(name), (seed, name)
    assert refused < answered * (0.02 if keeps_old_metadata else 0.25)
    assert refused or keeps_old_metadata


@pytest.mark.parametrize("keeps_old_metadata", [True, False])
def test_a_branch_keeps_what_it_inherited_when_the_snapshots_expire(keeps_old_metadata):
    answered = refused = 0
    for seed in range(100):
        chance, table = random.Random(seed), Table(keeps_old_metadata)
        table.commit()
        for _ in range(40):
            table.switch(chance.choice(["main", "main", "qa", "dev"]))
            step = chance.choice(["token", "token", "revoke", "position", "foreign", "move", "expire"])
            if step in ("token", "revoke"):
                table.commit(tokens={f"token{chance.randrange(4)}": 2**62 * (step == "token")})
            elif step == "move":  # a branch is made anew from another, and then published to
                table.head = chance.choice([table.head, *table.others.values()])
                table.save()
                table.commit(position="other")
            elif step == "expire":
                heads = {table.head, *table.others.values()}
                table.snapshots = [s for s in table.snapshots if s["snapshot-id"] in heads or chance.random() < 0.2]
                table.save()
            else:
                table.commit(position="position" if step == "position" else None)
            receipts, truth = Receipts(table, table.ref), table.truth[table.head]
            for name in ("token0", "token1", "token2", "position"):
                try:
                    found = receipts.position(name) if name == "position" else receipts.token(name)
                except ice.ReceiptUnprovable:
                    refused += 1
                else:
                    answered += 1
                    at, end = (truth.get(name), 1) if name == "position" else truth.get(name, (None, 0))
                    assert (found and found.snapshot_id) == (at if end else None), (seed, name)
    assert refused < answered * (0.02 if keeps_old_metadata else 0.25)


@pytest.mark.parametrize("keeps_old_metadata", [True, False])
def test_tokens_in_the_side_table_are_right_or_refused_too(keeps_old_metadata, monkeypatch):
    monkeypatch.setattr(archive, "MOST_IN_LEDGER", 6)
    monkeypatch.setattr(archive, "_CLOCK_SKEW_MS", 0)
    monkeypatch.setattr(ledger, "_MOST_IN_SUMMARY", 2)
    names, answered, refused = [f"token{number}" for number in range(12)], 0, 0
    for seed in range(40):
        chance, table = random.Random(seed), Table(keeps_old_metadata)
        for module in (archive, looking_up):
            monkeypatch.setattr(module, "now_ms", lambda table=table: table.now)

        def used(table=table):
            return {name: use[0] for name, use in table.truth[table.head].items() if name and use[1] > table.now}

        for _ in range(40):
            step = chance.choice(["use", "use", "use", "revoke", "beaten", "foreign", "rollback", "expire", "restart"])
            table.now += 1
            some = chance.sample(names, chance.choice([1, 2, 5, 9]))
            if step in ("use", "beaten"):
                end = table.now + chance.choice([3, 10, 1000])
                table.commit(tokens={name: end for name in some if name not in used()}, lands=step == "use")
            elif step == "revoke":
                table.commit(tokens={name: 0 for name in some if name in used()})
            elif step == "foreign":
                table.commit()
            elif step == "restart":
                archive._whole.clear()
            elif step == "rollback" and table.snapshots:
                table.head = chance.choice(table.snapshots)["snapshot-id"]
            else:
                table.snapshots = [
                    s for s in table.snapshots if s["snapshot-id"] == table.head or chance.random() < 0.3
                ]
            table.save()
            try:
                found = Receipts(table).tokens(names)
            except ice.ReceiptUnprovable:
                refused += 1
            else:
                answered += 1
                assert {name: receipt.snapshot_id for name, receipt in found.items()} == used(), seed
        assert table.side.rows
    assert refused < answered * (0.02 if keeps_old_metadata else 0.25)


def test_a_token_outlasts_any_number_of_rollbacks():
    table = Table(keeps_old_metadata=False)
    table.commit(token="first")
    for number in range(250):
        table.commit(position="kept")
        table.commit(token=f"undone {number}")
        table.head = table.snapshots[-2]["snapshot-id"]
        table.snapshots = table.snapshots[-2:-1]
        table.save()
    assert list(Receipts(table).tokens(["first", "undone 0", "undone 249"])) == ["first"]


def test_many_tokens_are_looked_up_in_one_pass(monkeypatch):
    table, names, parsed, of = Table(keeps_old_metadata=False), [str(number) for number in range(5000)], [], Receipt.of
    for start in range(0, 5000, 500):
        table.commit(tokens=dict.fromkeys(names[start : start + 500], 2**62))
    monkeypatch.setattr(Receipt, "of", lambda snapshot: parsed.append(snapshot) or of(snapshot))
    assert list(Receipts(table).tokens([*names, "new"])) == names and len(parsed) <= 11
    assert len(json.dumps(table.snapshots)) < 3000


def test_tokens_that_only_a_lost_ledger_listed_are_not_taken_for_free():
    table = Table(keeps_old_metadata=False)
    table.commit(tokens=dict.fromkeys("abcdefghijk", 2**62))
    table.properties = {}
    table.save()
    with pytest.raises(ice.ReceiptUnprovable, match="no longer says which"):
        Receipts(table).token("a")


def test_a_streams_ledger_stays_small():
    table = Table(keeps_old_metadata=False)
    table.commit(position="rare")
    for _ in range(300):
        table.commit(position="busy")
        table.snapshots = table.snapshots[-1:]
        table.save()
    assert len(table.properties["spark-ice.receipts.main"]) < 700
    assert Receipts(table).position("rare").snapshot_id == 1


def test_the_stored_form_of_version_1_is_read_and_a_later_one_is_refused():
    stored = (
        '{"v":1,"table":"u","lines":{"ab":{"after":{"line":null,"number":0,"unknown_to":null},"first_sequence":4,'
        '"last":1}},"receipts":[["ab",1,{"TOKEN":9000000000000000},{"source":{"at":3}},77,4,1000]],"trimmed":{}}'
    ).replace("TOKEN", "1c6edf59c1c16a1c0e8a6e4d")
    table = Table(keeps_old_metadata=False)
    table.snapshots, table.head = (
        [{"snapshot-id": 78, "parent-snapshot-id": 77, "sequence-number": 5, "timestamp-ms": 1}],
        78,
    )
    table.properties = {"spark-ice.receipts.main": stored}
    table.save()
    assert Receipts(table).position("source").positions == {"source": {"at": 3}}
    assert Ledger.read(table.state, "main").text() == stored.replace('"v":1', '"v":2')
    assert digest("abc") == "ba7816bf8f01cfea414140de"
    table.properties = {"spark-ice.receipts.main": stored.replace('"v":1', '"v":3')}
    table.save()
    with pytest.raises(ice.ConfigError, match="Upgrade"):
        Receipts(table)
