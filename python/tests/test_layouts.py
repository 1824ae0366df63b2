"""Packing, swizzling and the Hadamard transform, against their definitions in NumPy."""

import functools

import mxq
import numpy as np
import pytest
from support import assert_same_bits, gaussian


def random_bytes(*shape, below=256):
    return np.random.default_rng(1).integers(0, below, shape, dtype=np.uint8)


@pytest.mark.parametrize("count", [0, 1, 7, 100])
@pytest.mark.parametrize(("element", "bits"), [("e2m1", 4), ("e3m2", 6), ("e4m3", 8)])
def test_codes_are_packed_from_the_lowest_bit(element, bits, count):
    codes = random_bytes(3, 2, count, below=2**bits).transpose(1, 0, 2)
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little").reshape(2, 3, count * bits)
    packed = mxq.pack(codes, element)
    np.testing.assert_array_equal(packed, np.packbits(stream, axis=-1, bitorder="little"))
    np.testing.assert_array_equal(mxq.unpack(packed, element, count), codes)


def test_swizzling_makes_tiles_of_128_by_4():
    scales = random_bytes(130, 7)
    tiles = np.pad(scales, ((0, 126), (0, 1))).reshape(2, 4, 32, 2, 4).transpose(0, 3, 2, 1, 4)
    np.testing.assert_array_equal(mxq.swizzle(scales), tiles.ravel())


@pytest.mark.parametrize("layout", ["tile_128x4", "cdna4"])
def test_many_are_swizzled_as_each_is_and_come_back(layout):
    many = [random_bytes(130, 7), random_bytes(2, 9, 5).transpose(0, 2, 1), random_bytes(0, 3)]
    tiled = mxq.swizzle_many(many, layout, threads=2)
    np.testing.assert_array_equal(tiled[1][1], mxq.swizzle(many[1][1], layout))
    for scales, tiles in zip(many, tiled, strict=True):
        np.testing.assert_array_equal(mxq.unswizzle(tiles, scales.shape, layout), scales)


@pytest.mark.parametrize("size", [16, 32, 64, 128])
def test_hadamard_is_the_product_with_its_matrix(size):
    signs = 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**size
    matrix = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * (size.bit_length() - 1)) / np.sqrt(size)
    x = gaussian(2, 3, 256)
    signed = x.reshape(-1, size) * [-1 if signs >> i & 1 else 1 for i in range(size)]
    rotated = mxq.hadamard(x, size, signs)
    np.testing.assert_allclose(rotated, (signed @ matrix).reshape(x.shape), atol=2e-6)
    np.testing.assert_allclose(mxq.inverse_hadamard(rotated, size, signs), x, atol=2e-6)
    assert_same_bits(mxq.hadamard(x, size, signs, out=x), rotated)
