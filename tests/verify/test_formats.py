"""The verifier's own decoders, against fastavro and the spec's examples."""

import io
import uuid

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spark_ice.metadata.avro import AvroFile
from spark_ice.metadata.transforms import Transform
from spark_ice.metadata.types import parse_type
from spark_ice.metadata.values import from_json, show

LONGS = st.integers(-(2**63), 2**63 - 1) | st.integers(-70, 9000)
KEYS = st.integers(0, 70) | st.integers(-(2**31), 2**31 - 1)


def pairs(name, kind):
    fields = [{"name": "key", "type": "int"}, {"name": "value", "type": kind}]
    return {"type": "array", "items": {"type": "record", "name": name, "fields": fields}}


KINDS = [pairs("a", "long"), pairs("b", "bytes"), ["null", "string", "double"], {"type": "array", "items": "boolean"}]
SCHEMA = {
    "type": "record",
    "name": "row",
    "fields": [{"name": f"f{at}", "type": kind} for at, kind in enumerate(KINDS)],
}
ROW = st.tuples(
    st.dictionaries(KEYS, LONGS),
    st.dictionaries(KEYS, st.binary(max_size=80)),
    st.none() | st.text() | st.floats(allow_nan=False),
    st.lists(st.booleans()),
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(ROW, max_size=4))
def test_avro_decodes_to_what_fastavro_encoded(rows):
    def encoded(value):
        return [{"key": key, "value": item} for key, item in value.items()] if isinstance(value, dict) else value

    buffer = io.BytesIO()
    records = [{f"f{at}": encoded(value) for at, value in enumerate(row)} for row in rows]
    fastavro.writer(buffer, SCHEMA, records, codec="deflate", sync_interval=50)
    assert list(AvroFile(buffer).records(is_manifest=True)) == rows


@pytest.mark.parametrize(
    ("kind", "value", "hashed"),
    [
        ("int", 34, 2017239379),
        ("decimal(9,2)", "14.20", -500754589),
        ("date", "2017-11-16", -653330422),
        ("time", "22:31:08", -662762989),
        ("timestamp", "2017-11-16T22:31:08.000001", -1207196810),
        ("timestamp_ns", "2017-11-16T22:31:08.000001001", -1207196810),
        ("string", "iceberg", 1210000089),
        ("uuid", str(uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")), 1488055340),
    ],
)
def test_values_hash_as_in_the_spec_and_are_shown_as_written(kind, value, hashed):
    source = parse_type(kind)
    assert Transform("bucket", 2**31).apply(source, from_json(source, value)) == hashed & 0x7FFFFFFF
    assert show(source, from_json(source, value)) == str(value)
