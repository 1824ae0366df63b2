"""Finds a block's weight matrices and its attention among the functions that PyTorch is asked to run.

Hooks on functions, unlike hooks on modules, see Linear layers, GPT-2's Conv1D and stacked experts alike.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .model import Block
from .weights import Matrix, ModelWeights

# For each matmul function, the position of the activations among its arguments. The weights are the next argument.
_MATMULS = {"linear": 0, "matmul": 0, "__matmul__": 0, "mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}
# The functions that turn queries and keys into weights for the values, and how many of their first arguments those are.
ATTENTION_FUNCTIONS = {"scaled_dot_product_attention": 2, "softmax": 1}


class Matmul(NamedTuple):
    """A matmul on one weight matrix, or a batched one on several."""

    matrices: list[Matrix]
    position: int
    """Of the activations among the arguments."""
    is_batched: bool
    is_transposed: bool = False
    """Whether the matmul is W @ x, with a token in each column of x."""

    def rows_of(self, tensor: Tensor) -> list[Tensor]:
        """Splits the matmul's input or output into one [tokens, width] for each matrix."""
        tensor = self.oriented(tensor)
        return list(tensor) if self.is_batched else [tensor.reshape(-1, tensor.shape[-1])]

    def oriented(self, tensor: Tensor) -> Tensor:
        """Converts between the matmul's layout and one with a token in each row."""
        return tensor.mT if self.is_transposed else tensor


def find_matmul(block: Block, name: str, args: tuple[Any, ...]) -> Matmul | None:
    """Returns None unless the function `name` multiplies activations by parameters of `block`."""
    position = _MATMULS.get(name)
    if position is None or len(args) < position + 2 or args[position + 1].ndim < 2 or args[position].numel() == 0:
        return None
    if name != "linear" and args[position].ndim == 2 and (matrix := block.matrix_at(args[position])):
        return Matmul([matrix], position + 1, False, True) if args[position + 1].numel() != 0 else None
    inputs, weights = args[position], args[position + 1] if name == "linear" else args[position + 1].mT
    is_batched = weights.ndim == inputs.ndim == 3 and len(weights) == len(inputs)
    if weights.ndim != 2 and not is_batched:
        return None
    matrices = [block.matrix_at(each) for each in (weights if is_batched else [weights])]
    return Matmul(list(filter(None, matrices)), position, is_batched) if all(matrices) else None


class CacheHook(TorchFunctionMode):
    """Passes the keys and values of attention through `change(module, keys, values)`.

    `module` is the attention module's name in the checkpoint, which is the parent of the latest weight that was used.
    """

    def __init__(
        self, block: Block, weights: ModelWeights, change: Callable[[str, Tensor, Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        super().__init__()
        self._block, self._weights, self._change = block, weights, change
        self._latest: str | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if matmul := find_matmul(self._block, name, args):
            self._latest = next(iter(self._weights.sources_of(matmul.matrices[0].parameter)), None)
        elif name == "scaled_dot_product_attention" and self._latest is not None and len(args) >= 3:
            args = (args[0], *self._change(self._latest.rsplit(".", 2)[0], args[1], args[2]), *args[3:])
        return function(*args, **(kwargs or {}))
