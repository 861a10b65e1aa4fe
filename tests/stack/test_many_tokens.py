"""Ten thousand tokens on a real Hive Metastore, which keeps each table property in a column of limited width."""

from __future__ import annotations

import hashlib

import pytest

from spark_ice.publish import archive
from tests.support import ids

pytestmark = pytest.mark.stack


@pytest.mark.parametrize("catalog", ["hive", pytest.param("rest", marks=pytest.mark.heavy)])
def test_ten_thousand_tokens_are_remembered(lake, spark, ns):
    table = lake.create_table(f"{ns}.loaded", "id bigint")
    files = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(10_000)]
    # The last load stays in the ledger, and is alone more than the 32,672 characters that this metastore takes.
    loads = [files[:1000], files[1000:4000], files[4000:9000], files[9000:]]
    for number, tokens in enumerate(loads):
        assert table.append(spark.range(number, number + 1), token=tokens).published
        assert max(map(len, table.properties.values())) <= 4000
    assert table.maintain(keep_snapshots=1, keep_for="1s").ok

    archive._whole.clear()
    assert table.append(spark.range(9, 10), token=files).already_published
    table.undo(table.append(spark.range(9, 10), token="one more").snapshot_id)
    assert table.published(files[-1]) and not table.published("one more")
    assert ids(table) == [0, 1, 2, 3]
    assert [each.verify(depth="rows").ok for each in lake.tables(ns)] == [True, True]
