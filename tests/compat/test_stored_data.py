"""What a release left half done is finished by today's code: nothing is lost, doubled or rebuilt."""

import datetime as dt

import pytest

from spark_ice.maintenance import Policy
from spark_ice.publish import archive
from tests.compat import work
from tests.support import bag, expire, ids


@pytest.mark.process
def test_work_of_every_kind_goes_on(release, lake_in, tmp_path):
    release.run("work.py", tmp_path)
    with lake_in(tmp_path) as lake:
        table, seen = lake.table("db.sales"), []
        assert table.append(work.sales(lake, "(1, 'a', 10)"), token="monday").already_published
        assert table.history()[-1].tokens == ("monday",)
        assert table.adopt("outside").already_published
        assert table.stage("open").publish().quarantined == 1 and table.published("tuesday")
        assert ids(table) == [1, 2, 3] and ids(lake.table("db.sales_quarantine")) == [4]

        assert [result.mode for result in work.follow(lake, seen)] == ["incremental"] * 4
        assert seen == [3] and ids(lake.table("db.mirror")) == ids(lake.table("db.ids")) == [1, 2, 3]
        assert len(table.consumers()) == 5
        query, totals = "SELECT shop, sum(amount) FROM db.sales GROUP BY shop", bag([("a", 40), ("b", 20)])
        assert bag(lake.table("db.by_shop").read().select("shop", "revenue")) == totals
        assert [result.mode for result in table.reflections.refresh()] == ["incremental"]
        assert lake.explain(query).reflection == "shops" and bag(lake.sql(query)) == totals

        work.capture(lake, "(2, 'too late', 5), (3, 'Cy', 5)")
        assert ids(lake.table("db.people")) == [1, 3]
        work.receive(lake, tmp_path, 2)
        assert ids(lake.table("db.clicks")) == ids(lake.table("db.files")) == [1, 2]
        assert lake.table("db.clicks_dead_letters").read().count() == 2

        loads = lake.table("db.loads")
        assert max(map(len, loads.properties.values())) > 32_672
        assert loads.stage("open").publish().published and sum(map(len, loads.properties.values())) < 2000
        loads.undo("undone 0")
        expire(lake.spark, loads)
        archive._whole.clear()
        found = [name for name in ("kept", "undone", "rolled back", "open") if loads.published(f"{name} 399")]
        assert found == ["kept", "open"]

        assert Policy.stored(table.handle.load().state).keep_for == dt.timedelta(days=9)
        assert table.maintain().ok and table.verify(depth="rows").ok
