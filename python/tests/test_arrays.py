"""Any array type, dtype, rank and strides give the bytes of a plain matrix."""

import array
import gc
import multiprocessing
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mxq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_same_bits, gaussian

ROW_FORMATS = [name for name, info in mxq.formats.items() if info.block_rows in (1, None)]


@st.composite
def strided_views(draw):
    shape = (*draw(st.lists(st.integers(0, 4), max_size=3)), draw(st.integers(0, 70)))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -2])) for _ in shape]
    order = draw(st.permutations(range(len(shape))))
    whole = gaussian(*(shape[axis] * abs(steps[axis]) for axis in order), dtype=draw(st.sampled_from(DTYPES)))
    return whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def folded(x):
    return np.ascontiguousarray(x).reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1])


@pytest.mark.parametrize("format", ROW_FORMATS)
@given(x=strided_views(), options=st.sampled_from([{}, {"rounding": "stochastic", "seed": 5}]))
def test_a_view_gives_the_bytes_of_its_rows(format, x, options):
    q, expected = mxq.quantize(x, format, **options), mxq.reference.quantize(folded(x), format, **options)
    assert (q.shape, q.format, q.dtype) == (x.shape, format, x.dtype.name)
    assert q.elements.tobytes() == expected.elements.tobytes()
    assert q.scales.tobytes() == expected.scales.tobytes()
    if q.global_scale is not None:
        assert q.global_scale.tobytes() == expected.global_scale.tobytes()
    values = expected.dequantize().reshape(x.shape)
    assert_same_bits(q.dequantize(), values)
    assert_same_bits(mxq.fake_quantize(x, format, **options), values)
    assert mxq.fake_quantize(x, format, out=x, **options) is x
    assert_same_bits(x, values)


@pytest.mark.parametrize("special", [0, np.inf, np.nan])
@pytest.mark.parametrize(
    ("format", "options"), [("fp8_tensor", {}), ("nvfp4", {}), ("nvfp4", {"recipe": "transformer_engine"})]
)
def test_a_scale_spans_dimensions_that_do_not_fold(format, options, special):
    x = gaussian(4, 3, 32).transpose(1, 0, 2)
    x[2, 1, 5] = special
    assert mxq.quantize(x, format, **options) == mxq.quantize(x.copy(), format, **options)


@pytest.mark.parametrize(("format", "options"), [("fp8_tile", {}), ("mxfp4", {"shared_rows": 32})])
@pytest.mark.parametrize("rows", [40, 128])
def test_blocks_of_several_rows_stay_in_their_matrix(format, options, rows):
    x = gaussian(3, rows, 160)
    expected = np.stack([mxq.fake_quantize(matrix, format, **options) for matrix in x])
    assert_same_bits(mxq.quantize(x, format, **options).dequantize(), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_input_is_not_copied(dtype):
    x = np.broadcast_to(gaussian(4096, dtype=dtype), (256, 4096))
    q = mxq.quantize(x, "mxfp4")
    assert peak_memory(lambda: mxq.quantize(x, "mxfp4", out=q)) < 10_000


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1)


def field_of_records(x):
    records = np.zeros(x.shape, [("value", "f4"), ("flag", "u1")])
    records["value"] = x
    return records["value"]


@pytest.mark.parametrize(
    "wrap",
    [memoryview, OnlyDlpack, unaligned, field_of_records, lambda x: array.array("f", x), lambda x: x.astype(">f4")],
)
def test_other_holders_of_floats_give_the_same(wrap):
    x = gaussian(70)
    assert mxq.quantize(wrap(x), "mxfp4") == mxq.quantize(x, "mxfp4")


def test_a_buffer_can_be_an_output():
    x, out = gaussian(64), array.array("f", [0] * 64)
    assert mxq.fake_quantize(x, "mxfp4", out=out) is out
    assert_same_bits(np.array(out), mxq.fake_quantize(x, "mxfp4"))


def test_large_codes_start_on_a_cache_line():
    q = mxq.quantize(np.broadcast_to(gaussian(4096), (4096, 4096)), "mxfp8_e4m3")
    assert q.elements.ctypes.data % 64 == 0
    assert (q.elements == mxq.quantize(gaussian(4096), "mxfp8_e4m3").elements).all()


def test_a_result_keeps_its_memory():
    x = gaussian(64, 64)
    expected = mxq.quantize(x, "mxfp8_e4m3").elements.copy()
    elements = mxq.quantize(x, "mxfp8_e4m3").elements
    gc.collect()
    mxq.quantize(-x, "mxfp8_e4m3")
    np.testing.assert_array_equal(elements, expected)


@pytest.mark.parametrize("format", mxq.formats)
def test_threads_change_no_byte(format):
    x, options = gaussian(300, 1000), {"rounding": "stochastic", "seed": 2**64 - 1}
    assert mxq.quantize(x, format, threads=3, **options) == mxq.quantize(x, format, **options)


def quantize_on_threads(seed):
    x = np.random.default_rng(seed).standard_normal((300, 1000), np.float32)
    return all(mxq.quantize(x, "mxfp4", threads=threads) == mxq.quantize(x, "mxfp4") for threads in (2, 5, 3))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts the threads of a Linux process")
def test_calls_share_their_threads_and_a_fork_gets_new_ones():
    assert quantize_on_threads(0)
    threads = set(os.listdir("/proc/self/task"))
    assert quantize_on_threads(1)
    assert set(os.listdir("/proc/self/task")) <= threads
    assert len(threads) >= 5
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map_async(quantize_on_threads, range(4)).get(timeout=60) == [True] * 4
    assert quantize_on_threads(2)


def test_python_threads_may_call_at_once_with_different_thread_counts():
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(quantize_on_threads, range(8)))


def test_the_gil_is_released():
    """Only while the call has let go of the GIL can this thread see the output partly written."""
    x, out = np.broadcast_to(np.ones(4096, np.float32), (8192, 4096)), np.zeros((8192, 4096), np.float16)
    was_partial = False
    for _ in range(20):
        out[...] = 0
        worker = threading.Thread(target=lambda: mxq.fake_quantize(x, "mxfp4", out=out))
        worker.start()
        while worker.is_alive() and not was_partial:
            was_partial = out[0, 0] == 1 and out[-1, -1] == 0
        worker.join()
        if was_partial:
            break
    assert was_partial
