"""Writes a deletion vector: a Roaring bitmap in the frame of a Puffin file."""

from __future__ import annotations

import json
import struct
import zlib

from pyroaring import BitMap64

from spark_ice.metadata.manifests import POSITION_DELETES, Entry
from spark_ice.metadata.puffin import MAGIC, VECTOR_MAGIC
from spark_ice.repairing.avro_files import added_entry

_ROW_POSITION_ID = 2147483645


def write_vector(path: str, data: Entry, positions: BitMap64) -> tuple[bytes, Entry]:
    """A file that deletes these positions of `data`, and its entry, which inherits its snapshot's numbers."""
    positions.run_optimize()
    vector = VECTOR_MAGIC + positions.serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    described = {
        "type": "deletion-vector-v1",
        "fields": [_ROW_POSITION_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": len(MAGIC),
        "length": len(blob),
        "properties": {"referenced-data-file": data.path, "cardinality": str(len(positions))},
    }
    footer = json.dumps({"blobs": [described]}).encode()
    file = MAGIC + blob + MAGIC + footer + struct.pack("<i", len(footer)) + bytes(4) + MAGIC
    entry = added_entry(path, "puffin", len(positions), len(file))._replace(content=POSITION_DELETES, target=data.path)
    return file, entry._replace(spec_id=data.spec_id, partition=data.partition, offset=len(MAGIC), length=len(blob))
