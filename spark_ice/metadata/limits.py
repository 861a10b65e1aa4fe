"""Limits on size and nesting. They lie well above real tables, and keep a damaged file from taking all memory."""

MIB = 1 << 20

METADATA_BYTES = 256 * MIB  # a metadata file, after decompression
MANIFEST_BYTES = 256 * MIB  # a manifest or manifest list, as stored
MANIFEST_ENTRIES = 2_000_000  # the rows of one manifest or manifest list
MANIFEST_DECODED_BYTES = 2048 * MIB  # all its blocks, after decompression
AVRO_BLOCK_BYTES = 128 * MIB  # one Avro block or header, after decompression
AVRO_SCHEMA_NODES = 500_000  # the types in an Avro schema, counting each use of a named type
PUFFIN_FOOTER_BYTES = 64 * MIB
VECTOR_BYTES = 256 * MIB  # one deletion vector
ALLOCATION_BYTES = 4096 * MIB  # a failed request for more memory than this comes from a damaged length
NESTING = 64  # levels of struct, list and map
