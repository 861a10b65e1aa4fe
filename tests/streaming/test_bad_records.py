import datetime as dt
import itertools
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.loaded import LoadedTable
from spark_ice.streaming import FolderSource
from tests.support import bag, ids

SCHEMA = "id bigint NOT NULL, amount decimal(6, 2), at timestamp, day date, lines array<struct<sku: string>>"
BAD = {
    b'{"id": 1': "not one JSON object",
    b'{"id": 1} {"id": 2}': "not one JSON object",
    b'{"id": 1},{"id": 2}': "not one JSON object",
    b'[{"id": 1}]': "not one JSON object",
    b"null": "not one JSON object",
    b'{"id": "one"}': "id does not fit the type bigint",
    b'{"id": 1.5}': "id does not fit",
    b'{"id": 1, "id": 2}': "same field twice",
    b'{"amount": 1}': "lacks id",
    b'{"id": 1, "amount": 1.005}': "too many decimal places",
    b'{"id": 1, "amount": 123456}': "amount does not fit",
    b'{"id": 1, "at": 1769817600000}': "too large a number",
    b'{"id": 1, "at": "soon"}': "at does not fit",
    b'{"id": 1, "at": "12:30:00"}': "at does not fit",
    b'{"id": 1, "day": "2026-01-31T23:00:00-05:00"}': "day does not fit",
    b'{"id": 1, "day": "19782"}': "day does not fit",
    b'{"id": 1, "amount": "1,5"}': "amount does not fit",
    b'{"id": 1, "colour": "red"}': "lacks: colour",
    b'{"id": 1, "lines": [{"sku": "a"}, {"size": 2}]}': "lacks: lines.size",
    b'{"id": 1, "lines": [{"sku": "\xe9"}]}': "not UTF-8",
}


@pytest.mark.core
def test_a_bad_record_stops_the_job_or_becomes_a_dead_letter(lake, feed):
    good = (
        '{"id": 9, "amount": 1.10, "at": "2026-01-31T00:00:00Z", "day": "2026-01-31", "lines": [{"sku": "é"}],'
        ' "unset": null}'
    )
    path = feed.write(b"\n".join([*BAD, b"  ", good.encode()]))
    source = FolderSource(path=feed.inbox)
    with pytest.raises(ice.DataError, match=f"{path.name} can't be used.*dead_letters"):
        feed.run(source, schema=SCHEMA)
    assert feed.table.snapshot_id is None

    feed.run(source, dead_letters=True)
    at = dt.datetime.fromisoformat("2026-01-31")
    assert bag(feed.table.read()) == bag([(9, Decimal("1.10"), at, at.date(), [("é",)])])
    letters = lake.table(f"{feed.table.name}_dead_letters").read().collect()
    assert bag([(row.payload,) for row in letters]) == bag([(payload,) for payload in BAD])
    assert [(row.payload, row.reason) for row in letters if BAD[bytes(row.payload)] not in row.reason] == []
    assert all(row.origin.endswith(path.name) for row in letters)
    assert (feed.status().rows, feed.status().dead_letters) == (1, len(BAD))


def test_new_json_fields_become_columns_on_request(feed):
    feed.table.create("id int, who struct<name: string>")
    feed.write('{"id": 1, "tags": []}\n')
    feed.write('{"id": 2, "who": {"name": "a", "age": 3}, "tags": ["x"], "later": null}\n')
    feed.run(FolderSource(path=feed.inbox, max_files_per_batch=1), evolve=True)
    assert feed.table.schema.simpleString() == "struct<id:int,who:struct<name:string,age:bigint>,tags:array<string>>"
    assert bag(feed.table.read()) == bag([(1, None, None), (2, ("a", 3), ["x"])])


def test_csv_files_are_read_by_their_own_headers(lake, feed):
    feed.write("id,amount\n1,1.50\nx,2\n3,1.005\n4,1,1\n", "csv")
    feed.write('amount,id,note\n2,5,"a ""b"""\n', "csv")
    feed.run(
        FolderSource(path=feed.inbox, format="csv"),
        schema="id int, amount decimal(5,2)",
        evolve=True,
        dead_letters=True,
    )
    assert bag(feed.table.read()) == bag([(1, Decimal("1.50"), None), (5, Decimal(2), 'a "b"')])
    letters = lake.table(f"{feed.table.name}_dead_letters").read().select("payload")
    assert bag(letters) == bag([(b"x,2",), (b"3,1.005",), (b"4,1,1",)])


def test_a_column_that_later_files_add_is_never_left_out_silently(feed):
    source = FolderSource(path=feed.inbox, format="parquet")
    pq.write_table(pa.table({"id": [1]}), feed.inbox / "a[1].parquet")
    pq.write_table(pa.table({"id": [2], "v": ["b"]}), feed.inbox / "b.parquet")
    with pytest.raises(ice.DataError, match="no column 'v'"):
        feed.run(source, schema="id bigint")
    feed.run(source, evolve=True)
    assert bag(feed.table.read()) == bag([(1, None), (2, "b")])

    (feed.inbox / "v=c").mkdir()
    pq.write_table(pa.table({"id": [3], "w": [1]}), feed.inbox / "v=c" / "c.parquet")
    with pytest.raises(ice.DataError, match="column 'v' in their names"):
        feed.run(source)
    feed.run(source, ignore_extra=True)
    assert ids(feed.table) == [1, 2, 3]


def test_a_failed_audit_stops_the_stream_and_quarantine_lets_it_go_on(lake, feed):
    checks = [audits.holds("id > 0")]
    feed.add(1, 2, -3)
    with pytest.raises(ice.AuditFailed):
        feed.run(audits=checks)
    assert ids(feed.table) == [] and len(feed.table.stages()) == 1
    feed.run(audits=checks, on_failure=ice.Quarantine(max_share=0.5))
    assert ids(feed.table) == [1, 2] and feed.table.stages() == []
    assert ids(lake.table(f"{feed.table.name}_quarantine")) == [-3]


def test_a_crash_after_any_commit_neither_loses_nor_doubles_rows_or_letters(spark, lake, feed):
    """Each run gets one commit further; then nothing more reaches the catalog, not even a clean-up."""
    feed.write('{"id": 1}\nbroken\n')
    stream = spark.readStream.schema("id bigint, _corrupt_record string").json(str(feed.inbox))
    real = LoadedTable.commit
    for allowed in itertools.count(1):
        landed = []

        def commit(self, edit, allowed=allowed, landed=landed):
            if len(landed) < allowed:
                landed.append(real(self, edit))
            if len(landed) == allowed:
                raise RuntimeError("crashed")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LoadedTable, "commit", commit)
            try:
                feed.run(stream, dead_letters=True, audits=[audits.not_null("id")])
                break
            except Exception as failure:
                if "crashed" not in str(failure):
                    raise
    letters = lake.table(f"{feed.table.name}_dead_letters")
    assert allowed > 4 and ids(feed.table) == [1]
    assert bag(letters.read().select("payload")) == bag([(b"broken",)])
    assert feed.table.stages() == letters.stages() == []
