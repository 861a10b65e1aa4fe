"""A hash of each row that Spark SQL can compute too, and that no file format, order or promotion changes.

With x(a, b, ...) for Spark's `xxhash64` of 64-bit integers:

    null                      NULL_HASH
    integers, dates, times    x(value), a boolean as 0 or 1
    float, double             x(the double's bits), with one NaN and one zero
    string, binary, UUID      x(CRC-32 of the bytes)
    decimal                   XXH64 of the unscaled value's shortest two's complement bytes
    struct, row               x(the hashes of its fields)
    list                      x(XOR of x(index, element's hash))
    map                       x(XOR of x(key's hash, value's hash))
    variant                   x(1)

A table's checksum is the sum of its rows' hashes, modulo 2^64.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import numpy as np

from spark_ice.metadata.columns import Array, Column
from spark_ice.metadata.types import BYTES, FLOATS, GEO

NULL_HASH = 0x5BD1E9955BD1E995
MODULUS = 1 << 64
_U = np.uint64
_SEED = 42
_P1, _P2, _P3, _P4, _P5 = map(
    _U, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)
)


def hash_rows(columns: Iterable[Column], count: int) -> Array:
    return _chain(map(_hash, columns), count)


def float_bits(column: Column) -> Array:
    numbers = column.numbers()
    return np.where(np.isnan(numbers), _U(0x7FF8000000000000), numbers.view(_U))


def _hash(column: Column) -> Array:
    name, count = column.type.name, len(column.valid)
    if not column.valid.any():
        return np.full(count, NULL_HASH, _U)
    if name == "struct":
        hashes = hash_rows(column.children, count)
    elif name == "decimal":
        hashes = _hash_decimals(column)
    else:
        hashes = _chain([_as_long(column)], count)
    return hashes if column.valid.all() else np.where(column.valid, hashes, _U(NULL_HASH))


def _as_long(column: Column) -> Array:
    name, count = column.type.name, len(column.valid)
    if name in ("list", "map"):
        offsets, parts = column.offsets, [_hash(child) for child in column.children]
        if name == "list":
            parts.insert(0, (np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))).astype(_U))
        running = np.concatenate([np.zeros(1, _U), np.bitwise_xor.accumulate(_chain(parts, offsets[-1]))])
        return running[offsets[1:]] ^ running[offsets[:-1]]  # type: ignore[no-any-return]
    if name == "variant":
        return np.ones(count, _U)
    if name in BYTES | GEO:
        coded = column.values.fill_null(b"").dictionary_encode()
        distinct = coded.dictionary.to_numpy(zero_copy_only=False)
        return np.fromiter(map(zlib.crc32, distinct), _U, len(distinct))[coded.indices.to_numpy()]  # type: ignore[no-any-return]
    if name in FLOATS:
        return np.where(column.numbers() == 0, _U(0), float_bits(column))
    return column.numbers().view(_U)


def _chain(longs: Iterable[Array], count: int) -> Array:
    """XXH64 of each 8-byte value, seeded with the hash so far."""
    state: Array = np.full(count, _SEED, _U)
    for values in longs:
        state += _P5 + _U(8)
        state = _avalanche(_absorb_long(state, values))
    return state


def _rotate(values: Array, bits: int) -> Array:
    rotated: Array = values << _U(bits)
    rotated |= values >> _U(64 - bits)
    return rotated


def _absorb_long(state: Array, values: Array) -> Array:
    mixed = _rotate(values * _P2, 31)
    mixed *= _P1
    mixed ^= state
    mixed = _rotate(mixed, 27)
    mixed *= _P1
    mixed += _P4
    return mixed


def _avalanche(state: Array) -> Array:
    """Changes `state` in place."""
    for bits, prime in ((33, _P2), (29, _P3)):
        state ^= state >> _U(bits)
        state *= prime
    state ^= state >> _U(32)
    return state


def _hash_decimals(column: Column) -> Array:
    values, count = column.values, len(column.valid)
    big_endian = np.frombuffer(values.buffers()[1], np.uint8, 16 * count, 16 * values.offset).reshape(count, 16)[
        :, ::-1
    ]
    sign = np.where(big_endian[:, :1] > 127, 255, 0)
    redundant = (big_endian[:, :-1] == sign) & ((big_endian[:, 1:] > 127) == (sign > 0))
    sizes = 16 - np.logical_and.accumulate(redundant, axis=1).sum(axis=1)
    hashes = np.empty(count, _U)
    for size in np.unique(sizes).tolist():
        hashes[sizes == size] = _hash_short(big_endian[sizes == size, 16 - size :])
    return hashes


def _hash_short(data: Array) -> Array:
    """XXH64 of each row of a matrix with fewer than 32 bytes a row."""
    count, size = data.shape

    def lane(start: int, width: int) -> Array:
        return np.ascontiguousarray(data[:, start : start + width]).view(f"<u{width}")[:, 0].astype(_U)

    state: Array = np.full(count, _SEED + size, _U) + _P5
    for start in range(0, size - 7, 8):
        state = _absorb_long(state, lane(start, 8))
    if size & 4:
        state = _rotate(state ^ (lane(size & ~7, 4) * _P1), 23) * _P2 + _P3
    for start in range(size & ~3, size):
        state = _rotate(state ^ (lane(start, 1) * _P5), 11) * _P1
    return _avalanche(state)
