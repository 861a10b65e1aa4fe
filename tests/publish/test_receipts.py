"""Receipts against a model that remembers everything, under random commits, rollbacks and expiry. No JVM."""

import random

import pytest

import spark_ice as ice
from spark_ice.iceberg.state import Snapshot, TableState, now_ms
from spark_ice.publish.ledger import Ledger
from spark_ice.publish.receipts import Receipts
from spark_ice.records.model import digest


class Table:
    def __init__(self, keeps_old_metadata):
        self.keeps_old_metadata = keeps_old_metadata
        self.snapshots, self.properties, self.head, self.files, self.count = [], {}, None, {}, 0
        self.truth = {None: {}}
        self.save()

    def save(self):
        log = [{"metadata-file": name} for name in self.files]
        raw = {"table-uuid": "u", "location": "l", "format-version": 2, "current-snapshot-id": self.head}
        raw |= {"snapshots": list(self.snapshots), "properties": dict(self.properties), "metadata-log": log}
        self.state = self.files[f"v{len(log)}"] = TableState(raw, f"v{len(log)}")

    def earlier(self, location):
        return self.files[location] if self.keeps_old_metadata else None

    def manifest_authors(self, snapshot_id):
        return set()

    def commit(self, token=None, position=None):
        self.count += 1
        raw = {"snapshot-id": self.count, "parent-snapshot-id": self.head, "sequence-number": self.count}
        raw |= {"timestamp-ms": now_ms(), "summary": {}}
        if token or position:
            receipts = Receipts(self)
            receipt = receipts.next({digest(token): 2**62} if token else {}, {position: self.count} if position else {})
            raw["summary"] = receipt.summary()
            self.properties |= receipts.properties(receipt, Snapshot.parse(raw))
        self.truth[self.count] = {**self.truth[self.head], token or position: self.count}
        self.snapshots.append(raw)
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
    assert Ledger.read(table.state, "main").text() == stored
    assert digest("abc") == "ba7816bf8f01cfea414140de"
    table.properties = {"spark-ice.receipts.main": stored.replace('"v":1', '"v":2')}
    table.save()
    with pytest.raises(ice.ConfigError, match="Upgrade"):
        Receipts(table)
