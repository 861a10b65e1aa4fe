"""Cut, garbled and oversized files give findings: no traceback, no hang and no runaway memory."""

import copy
import gzip
import io
import json
import os
import random
import time
import tracemalloc
import zlib

import fastavro
import pytest

from spark_ice.metadata import limits
from spark_ice.metadata.faults import Damaged, Unreadable
from spark_ice.verify import tree
from spark_ice.verify.render.page import page
from spark_ice.verify.scan.workers import Processes
from tests.verify.forge import orders, read_avro, write_avro

ROUNDS = int(os.environ.get("SPARK_ICE_FUZZ_ROUNDS", "25"))
KINDS = [
    "metadata",
    "gzip",
    "list",
    "manifest",
    "plain manifest",
    "parquet",
    "orc",
    "avro",
    "position",
    "equality",
    "puffin",
]
# These have a checksum over every value, or allow no flipped byte at all.
GUARDED = {"metadata", "gzip", "parquet", "avro", "position", "equality", "puffin"}


def file_of(table, kind):
    if kind == "gzip":
        table.file.write_bytes(gzip.compress(table.file.read_bytes(), mtime=0))
    elif kind == "plain manifest":
        with table.manifest(codec="null"):
            return table.manifest_file()
    elif kind in ("parquet", "orc", "avro"):
        table.commit("append", [table.new_file(orders(range(40, 140, 2)), kind)])
    elif kind == "position":
        table.commit("delete", [table.position_deletes([(table.data()["file_path"], 1)])])
    elif kind == "equality":
        table.commit("delete", [table.equality_deletes({("id", 1): [2, 4]})])
    elif kind == "puffin":
        table.upgrade().commit("delete", table.vectors((table.data(), [1, 2])))
    elif kind != "metadata":
        return table.list_file() if kind == "list" else table.manifest_file()
    return table.last_added or table.file


@pytest.mark.parametrize("kind", KINDS)
def test_every_truncation_is_an_error(forged, kind):
    path, rng = file_of(forged, kind), random.Random(kind)
    content = path.read_bytes()
    for size in [0, 3, len(content) - 1, *rng.sample(range(len(content)), ROUNDS // 3)]:
        path.write_bytes(content[:size])
        assert str(path) in {finding.path for finding in forged.verify().errors}, size


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_byte_is_found_or_changes_no_row(forged, kind):
    path, rng = file_of(forged, kind), random.Random(kind)
    content, before, found = path.read_bytes(), forged.verify(), 0
    for at in rng.choices(range(len(content)), k=ROUNDS):
        mask = 0xFF if kind == "metadata" else rng.choice([0xFF, 0x80, 0x01, 0x10])
        path.write_bytes(content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :])
        report = forged.verify()
        found += not report.ok
        if kind in GUARDED and report.verdict == "sound":
            assert report.rows == before.rows, (at, mask)
    assert found >= ROUNDS // 5


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


JUNK = [
    None,
    -1,
    0,
    1,
    3,
    2**63 - 1,
    -(2**63),
    2**70,
    1.5,
    True,
    "",
    "x",
    "\0",
    "\ud800",
    "long",
    "string",
    [],
    {},
    [{}],
    [[]],
]


@pytest.mark.heavy
def test_any_value_in_the_metadata_may_be_junk(forged):
    forged.upgrade().commit("delete", forged.vectors((forged.data(), [1])))
    original, rng, verdicts = forged.document, random.Random(1), set()
    for _ in range(ROUNDS * 4):
        document = copy.deepcopy(original)
        for node, key in rng.sample(list(places(document)), 2):
            node[key] = rng.choice(JUNK)
        forged.file.write_text(json.dumps(document))
        report = forged.verify(all_snapshots=True)
        verdicts.add(report.verdict)
        outline = (
            tree(forged.file)
            if document["format-version"] in (1, 2, 3) and type(document["format-version"]) is int
            else None
        )
        assert page(report, outline).encode()
    assert {"sound", "broken"} <= verdicts


@pytest.mark.parametrize("kind", ["list", "manifest", "vector manifest"])
@pytest.mark.heavy
def test_any_value_in_a_manifest_may_be_junk(forged, kind):
    if kind == "vector manifest":
        forged.upgrade().commit(
            "delete", [*forged.vectors((forged.data(), [1])), forged.equality_deletes({("id", 1): [2]})]
        )
    path, rng, verdicts = forged.list_file() if kind == "list" else forged.manifest_file(), random.Random(kind), set()
    schema, header, original = read_avro(path)
    junk = {
        int: [-1, 0, 1, 2, 5, 2**31 - 1, 2**63 - 1, -(2**63)],
        bytes: [b"", b"\xff" * 8, b"a" * 40],
        str: ["", "/", "\0", "ORC", "puffin"],
    }
    for _ in range(ROUNDS * 2):
        records = copy.deepcopy(original)
        for node, key in rng.sample([place for place in places(records) if type(place[0][place[1]]) in junk], 2):
            node[key] = rng.choice(junk[type(node[key])])
        try:
            write_avro(path, schema, header, records)
        except ValueError:  # a long where the schema has an int
            continue
        report = forged.verify()
        verdicts.add(report.verdict)
        assert page(report, tree(forged.file)).encode()
    assert "broken" in verdicts


def avro_bytes(schema, count, block, codec="null"):
    buffer = io.BytesIO()
    buffer.write(b"Obj\x01")
    header = {"avro.schema": json.dumps(schema).encode(), "avro.codec": codec.encode()}
    fastavro.schemaless_writer(buffer, {"type": "map", "values": "bytes"}, header)
    buffer.write(bytes(16))
    for number in (count, len(block)):
        fastavro.schemaless_writer(buffer, "long", number)
    return buffer.getvalue() + block + bytes(16)


def record(name, *kinds):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": f"f{at}", "type": kind} for at, kind in enumerate(kinds)],
    }


def list_schema(extra):
    fields = [
        {"name": f"f{key}", "type": kind, "field-id": key}
        for key, kind in ((500, "string"), (501, "long"), (502, "int"))
    ]
    return {"type": "record", "name": "row", "fields": [*fields, {"name": "extra", "type": extra}]}


def doubling(levels):
    return record("r0") if not levels else record(f"r{levels}", doubling(levels - 1), f"r{levels - 1}")


HUGE = b"\xfe" + b"\xff" * 7 + b"\x7f"
BOMBS = {
    "a list of 2^62 nulls": lambda: avro_bytes(list_schema({"type": "array", "items": "null"}), 1, bytes(3) + HUGE),
    "a string of 2^62 bytes": lambda: avro_bytes(list_schema("null"), 1, HUGE),
    "2^62 rows": lambda: avro_bytes(list_schema("null"), 2**62, bytes(3)),
    "a recursive schema": lambda: avro_bytes(list_schema("row"), 1, bytes(3)),
    "a schema that doubles 60 times": lambda: avro_bytes(list_schema(doubling(60)), 1, bytes(3)),
    "a block that inflates": lambda: avro_bytes(
        list_schema("null"), 1, zlib.compress(bytes(40 << 20))[2:-4], "deflate"
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_an_avro_bomb_is_refused_in_little_memory(forged, monkeypatch, bomb):
    monkeypatch.setattr(limits, "AVRO_BLOCK_BYTES", 2 * limits.MIB)
    forged.list_file().write_bytes(BOMBS[bomb]())
    tracemalloc.start()
    report = forged.verify("manifests")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [finding.rule for finding in report.errors] == ["A-READ"]
    assert peak < 16 * limits.MIB


@pytest.mark.parametrize("how", ["large", "inflating", "nested"])
def test_metadata_beyond_a_limit_is_refused(forged, monkeypatch, how):
    if how == "large":
        os.truncate(forged.file, limits.METADATA_BYTES + 1)
    elif how == "inflating":
        monkeypatch.setattr(limits, "METADATA_BYTES", limits.MIB)
        forged.file.write_bytes(gzip.compress(bytes(8 * limits.MIB)))
    else:
        forged.file.write_text("[" * 1_000_000)
    (finding,) = forged.verify().errors
    assert (finding.rule, "limit" in finding.found) == ("M-PARSE", True)


@pytest.mark.parametrize(("levels", "ok"), [(limits.NESTING, True), (limits.NESTING + 1, False)])
def test_types_may_nest_up_to_the_limit(forged, levels, ok):
    kind = "int"
    for level in range(levels):
        kind = {"type": "list", "element-id": 100 + level, "element-required": False, "element": kind}
    with forged.metadata() as document:
        document["schemas"][0]["fields"].append({"id": 8, "name": "deep", "required": False, "type": kind})
    assert forged.verify().ok == ok


def test_a_pipe_in_place_of_a_file_does_not_block(forged):
    path = forged.data_file()
    path.unlink()
    os.mkfifo(path)
    assert [(finding.rule, finding.found) for finding in forged.verify().errors] == [("F-EXISTS", "not a regular file")]


def test_a_reader_that_crashes_or_hangs_takes_only_its_own_process(monkeypatch):
    processes = Processes(1)
    with pytest.raises(Damaged, match="crashes its reader"):
        processes.call(os._exit, 134)
    assert processes.call(os.getpid) != os.getpid()
    monkeypatch.setattr("spark_ice.verify.scan.workers._LEAST_SECONDS", 0.2)
    with pytest.raises(Unreadable, match="did not finish"):
        processes.call(time.sleep, 60)
