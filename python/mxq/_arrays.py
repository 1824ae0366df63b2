"""The kinds of array: how each is lent to the native module, and how a result of the same kind is made."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with DLPack or the buffer protocol."""

DType: TypeAlias = Any
"""A name such as "bfloat16", or NumPy's, ml_dtypes' or PyTorch's object for it."""

FLOATS = ("float32", "float64", "float16", "bfloat16")

# The library stores a large result past the caches if it starts on a line, which NumPy's arrays do not.
_LARGE_BYTES = 16 << 20
_CACHE_LINE = 64

_DLPACK_CUDA = 2
_NO_CUDA = (
    "mxq: this is a CUDA array, and mxq was built without CUDA. With nvcc installed, build it again: "
    "pip install --force-reinstall --no-deps -C cmake.define.MXQ_PYTHON_CUDA=ON SOURCE; or move the array to the CPU"
)


@functools.cache
def name_of(dtype: DType) -> str:
    """NumPy takes microseconds to name a dtype, so the names are kept."""
    is_torch = type(dtype).__module__ == "torch"
    return str(dtype).removeprefix("torch.") if is_torch or dtype == "bfloat16" else np.dtype(dtype).name


def float_name(dtype: DType, argument: str = "dtype") -> str:
    name = name_of(dtype)
    if name not in FLOATS:
        raise TypeError(f"mxq: {argument} is {name}, expected float32, float64, float16 or bfloat16")
    return name


@functools.cache
def numpy_dtype(name: str) -> DType:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("mxq: NumPy has bfloat16 only with the package ml_dtypes; install it") from None
    return np.dtype(ml_dtypes.bfloat16)


class Kind:
    """NumPy's arrays; and the base of the others."""

    is_gpu = False

    def lend(self, array: Array) -> object:
        """What the native module takes. NumPy cannot export the types of ml_dtypes."""
        if array.dtype.isbuiltin != 2:
            return array
        if name_of(array.dtype) != "bfloat16":
            raise TypeError(f"mxq: an array has dtype {array.dtype}; pass floats, or view codes as uint8")
        return (array.view(np.uint16),)

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        if array.nbytes < _LARGE_BYTES:
            return array
        memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, array.dtype, memory, -memory.ctypes.data % _CACHE_LINE)

    def where(self, threads: int) -> Any:
        return threads

    def converted(self, array: Array, dtype: str) -> Array:
        """A contiguous array of that dtype, which is `array` itself if that is one."""
        return np.asarray(array, numpy_dtype(dtype), order="C")

    def as_bytes(self, array: Array) -> Array:
        return array.view(np.uint8)

    def to_host(self, array: Array) -> tuple[Kind, Array]:
        return self, array

    def deliver(self, array: Array) -> Array:
        """A result that was made by `empty`, or by that of the host's kind, as the caller gets it."""
        return array


class Foreign(Kind):
    """Those of another library that follows the array API, such as JAX. Inside mxq they are NumPy's."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    def deliver(self, array: Array) -> Array:
        return self.namespace.asarray(array)


class Torch(Kind):
    """PyTorch's tensors on one device."""

    def __init__(self, device: Any) -> None:
        self.torch = torch = sys.modules["torch"]
        self.device = device
        self.is_gpu = device.type == "cuda"
        if self.is_gpu and not _native.has_cuda:
            raise ValueError(_NO_CUDA)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"mxq: a tensor is on the device {device}, expected the CPU or CUDA")
        # Unlike __dlpack__, it takes tensors that require a gradient, does not synchronize, and is five times as fast.
        self.to_dlpack: Callable[[Array], object] = torch.utils.dlpack.to_dlpack

    def lend(self, array: Array) -> object:
        try:
            return self.to_dlpack(array)
        except (RuntimeError, BufferError) as error:
            raise TypeError(f"mxq: a {type(array).__name__} is not plain dense memory: {error}") from None

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        return self.torch.empty(
            size=shape, dtype=getattr(self.torch, dtype), device=self.device
        )  # A keyword is faster.

    def where(self, threads: int) -> Any:
        if not self.is_gpu:
            return threads
        stream = self.torch.cuda.current_stream(self.device).cuda_stream
        return self.device.index, stream, lambda size: self.lend(self.empty((size,), "uint8"))

    def converted(self, array: Array, dtype: str) -> Array:
        return array.detach().to(getattr(self.torch, dtype)).contiguous()

    def as_bytes(self, array: Array) -> Array:
        return array.view(self.torch.uint8)

    def to_host(self, array: Array) -> tuple[Kind, Array]:
        return accept(array.cpu(), "a tensor") if self.is_gpu else (self, array)

    def deliver(self, array: Array) -> Array:
        return array.to(self.device) if self.is_gpu else array


NUMPY = Kind()
_torch_kind = functools.cache(Torch)


def accept(value: object, name: str) -> tuple[Kind, Array]:
    """The kind of an input, and it as a NumPy array or a PyTorch tensor. Only what C++ could not read is copied."""
    if isinstance(value, np.ndarray):
        if value.flags.aligned and value.dtype.isnative:
            return NUMPY, value
        return NUMPY, np.array(value, value.dtype.newbyteorder("="))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"mxq: {name} requires a gradient, which this call cannot pass on; use .detach() or torch.no_grad(), "
                "or in training mxq.torch.fake_quantize"
            )
        return _torch_kind(value.device), value.resolve_neg() if value.is_neg() else value
    return _accept_other(value, name)


def detached(value: Any) -> Any:
    """For the calls that only measure, and so have no gradient to lose."""
    return value.detach() if getattr(value, "requires_grad", False) else value


def _accept_other(value: Any, name: str) -> tuple[Kind, Array]:
    if isinstance(value, np.generic):
        return NUMPY, np.asarray(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
        raise ValueError(
            f"mxq: {name} is on a GPU, where it must be a PyTorch tensor" if _native.has_cuda else _NO_CUDA
        )
    array, holds_bfloats = _native.borrow_for_numpy(value)
    if array is None:
        raise TypeError(
            f"mxq: {name} is a {type(value).__name__}, expected an array with DLPack or the buffer protocol"
        )
    kind = Foreign(value.__array_namespace__()) if hasattr(value, "__array_namespace__") else NUMPY
    return kind, accept(array.view(numpy_dtype("bfloat16")) if holds_bfloats else array, name)[1]


def lend(value: object, name: str) -> object:
    kind, array = accept(value, name)
    return kind.lend(array)


def lend_output(out: Array) -> object:
    """An array of the caller's, which must not be copied."""
    if not isinstance(out, np.ndarray) and (isinstance(out, np.generic) or not hasattr(out, "requires_grad")):
        kind = _accept_other(out, "out")[0]
        if isinstance(kind, Foreign) or isinstance(out, np.generic):
            raise TypeError(f"mxq: out is a {type(out).__name__}, expected a NumPy array, a tensor or a buffer")
        return out
    if getattr(out, "requires_grad", False):
        raise ValueError("mxq: out requires a gradient, expected a tensor outside of autograd")
    kind, array = accept(out, "out")
    if array is not out:
        raise ValueError("mxq: out is unaligned, byte-swapped or negated, expected plain memory")
    if isinstance(kind, Torch):
        kind.torch.autograd.graph.increment_version(out)
    return kind.lend(out)


def on_host(value: object, name: str) -> tuple[Kind, Kind, Array]:
    """For calls that have no GPU kernel: the kind of an input, and the kind and the array of it on the host."""
    kind, array = accept(value, name)
    return kind, *kind.to_host(array)


def result_dtype(dtype: DType | None, out: Array | None, default: DType, argument: str = "the dtype of x") -> str:
    """The dtype of a new result. One that is given beside `out` must be its own."""
    if dtype is None:
        return float_name(default, argument)
    name = float_name(dtype)
    if out is not None and name != name_of(accept(out, "out")[1].dtype):
        raise ValueError(f"mxq: dtype is {name}, expected none or that of out")
    return name


def write(kind: Kind, shape: Sequence[int], dtype: str, out: Array | None, fill: Callable[[object], None]) -> Array:
    """Has `fill` write to `out`, or to a new array, and returns that."""
    if out is not None:
        fill(lend_output(out))
        return out
    result = kind.empty(shape, dtype)
    fill(kind.lend(result))
    return kind.deliver(result)
