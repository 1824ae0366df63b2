"""A backend for each array library: it passes arrays to the native module, and allocates results of the same type."""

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
"""A name such as "bfloat16", or a dtype object of NumPy, ml_dtypes or PyTorch."""

FLOATS = ("float32", "float64", "float16", "bfloat16")

# The library writes a large result with non-temporal stores only if it starts on a cache line. NumPy does not align
# its arrays that far, so `empty` does.
_LARGE_BYTES = 16 << 20
_CACHE_LINE = 64

_DLPACK_CUDA = 2
_NO_CUDA = (
    "mxq: this is a CUDA array, and mxq was built without CUDA. With nvcc installed, build it again: "
    "pip install --force-reinstall --no-deps -C cmake.define.MXQ_PYTHON_CUDA=ON SOURCE; or move the array to the CPU"
)


@functools.cache
def name_of(dtype: DType) -> str:
    """The name of a dtype. It is cached, because NumPy takes microseconds to compute it."""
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


class Backend:
    """The backend for NumPy arrays, and the base class of the other backends."""

    is_gpu = False

    def to_native(self, array: Array) -> object:
        """The argument for the native module. NumPy cannot export bfloat16, so it is passed as (uint16 array,)."""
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

    def target(self, threads: int) -> Any:
        """Where the native module runs a call: a number of host threads, or a CUDA stream."""
        return threads

    def converted(self, array: Array, dtype: str) -> Array:
        """`array` as a contiguous array of `dtype`. It is copied only if necessary."""
        return np.asarray(array, numpy_dtype(dtype), order="C")

    def as_bytes(self, array: Array) -> Array:
        return array.view(np.uint8)

    def to_host(self, array: Array) -> tuple[Backend, Array]:
        return self, array

    def wrap(self, array: Array) -> Array:
        """Converts a result, which may have been computed on the host, to the caller's array type and device."""
        return array


class ArrayApiBackend(Backend):
    """For any other library that follows the array API, such as JAX. Inside mxq its arrays are NumPy arrays."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    def wrap(self, array: Array) -> Array:
        return self.namespace.asarray(array)


class TorchBackend(Backend):
    """The backend for PyTorch tensors on one device."""

    def __init__(self, device: Any) -> None:
        self.torch = torch = sys.modules["torch"]
        self.device = device
        self.is_gpu = device.type == "cuda"
        if self.is_gpu and not _native.has_cuda:
            raise ValueError(_NO_CUDA)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"mxq: a tensor is on the device {device}, expected the CPU or CUDA")
        # Unlike __dlpack__, to_dlpack takes tensors that require a gradient and does not synchronize. It is 5x as fast.
        self.to_dlpack: Callable[[Array], object] = torch.utils.dlpack.to_dlpack

    def to_native(self, array: Array) -> object:
        try:
            return self.to_dlpack(array)
        except (RuntimeError, BufferError) as error:
            raise TypeError(f"mxq: a {type(array).__name__} is not plain dense memory: {error}") from None

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        # PyTorch parses the shape faster as a keyword argument.
        return self.torch.empty(size=shape, dtype=getattr(self.torch, dtype), device=self.device)

    def target(self, threads: int) -> Any:
        if not self.is_gpu:
            return threads
        # torch.cuda.current_stream takes longer than launching a kernel. Triton gets the stream in this way too.
        return self.device.index, self.torch._C._cuda_getCurrentRawStream(self.device.index), self._allocate

    def _allocate(self, size: int) -> object:
        return self.to_native(self.empty((size,), "uint8"))

    def converted(self, array: Array, dtype: str) -> Array:
        return array.detach().to(getattr(self.torch, dtype)).contiguous()

    def as_bytes(self, array: Array) -> Array:
        return array.view(self.torch.uint8)

    def to_host(self, array: Array) -> tuple[Backend, Array]:
        return as_array(array.cpu(), "a tensor") if self.is_gpu else (self, array)

    def wrap(self, array: Array) -> Array:
        return array.to(self.device) if self.is_gpu else array


NUMPY = Backend()
torch_backend = functools.cache(TorchBackend)


def as_array(value: object, name: str) -> tuple[Backend, Array]:
    """Returns the backend of an input, and the input as a NumPy array or a PyTorch tensor.

    The input is copied only if C++ could not read it: if it is unaligned, byte-swapped or lazily negated.
    """
    if isinstance(value, np.ndarray):
        if value.flags.aligned and value.dtype.isnative:
            return NUMPY, value
        return NUMPY, np.array(value, value.dtype.newbyteorder("="))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"mxq: {name} requires a gradient, which this call cannot pass on; use .detach() or torch.no_grad(), "
                "or the differentiable functions of mxq.torch"
            )
        return torch_backend(value.device), value.resolve_neg() if value.is_neg() else value
    return _other_as_array(value, name)


def detached(value: Any) -> Any:
    """Detaches a tensor from autograd. Functions that only measure use it, since they have no gradient to lose."""
    return value.detach() if getattr(value, "requires_grad", False) else value


def _other_as_array(value: Any, name: str) -> tuple[Backend, Array]:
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
    backend = ArrayApiBackend(value.__array_namespace__()) if hasattr(value, "__array_namespace__") else NUMPY
    return backend, as_array(array.view(numpy_dtype("bfloat16")) if holds_bfloats else array, name)[1]


def to_native(value: object, name: str) -> object:
    backend, array = as_array(value, name)
    return backend.to_native(array)


def output_to_native(out: Array) -> object:
    """Passes the caller's `out` to the native module, and raises if that would need a copy."""
    if not isinstance(out, np.ndarray) and (isinstance(out, np.generic) or not hasattr(out, "requires_grad")):
        backend = _other_as_array(out, "out")[0]
        if isinstance(backend, ArrayApiBackend) or isinstance(out, np.generic):
            raise TypeError(f"mxq: out is a {type(out).__name__}, expected a NumPy array, a tensor or a buffer")
        return out
    if getattr(out, "requires_grad", False):
        raise ValueError("mxq: out requires a gradient, expected a tensor outside of autograd")
    backend, array = as_array(out, "out")
    if array is not out:
        raise ValueError("mxq: out is unaligned, byte-swapped or negated, expected plain memory")
    if isinstance(backend, TorchBackend):
        backend.torch.autograd.graph.increment_version(out)
    return backend.to_native(out)


def on_host(value: object, name: str) -> tuple[Backend, Backend, Array]:
    """For ops without a GPU kernel. Returns the input's backend, the host backend, and the input on the host."""
    backend, array = as_array(value, name)
    return backend, *backend.to_host(array)


def result_dtype(dtype: DType | None, out: Array | None, default: DType, argument: str = "the dtype of x") -> str:
    """The dtype of a new result. If both `dtype` and `out` are given, they must agree."""
    if dtype is None:
        return float_name(default, argument)
    name = float_name(dtype)
    if out is not None and name != name_of(as_array(out, "out")[1].dtype):
        raise ValueError(f"mxq: dtype is {name}, expected none or that of out")
    return name


def fill_output(
    backend: Backend, shape: Sequence[int], dtype: str, out: Array | None, fill: Callable[[object], None]
) -> Array:
    """Calls `fill` on `out`, or on a new array if `out` is None, and returns the filled array."""
    if out is not None:
        fill(output_to_native(out))
        return out
    result = backend.empty(shape, dtype)
    fill(backend.to_native(result))
    return backend.wrap(result)
