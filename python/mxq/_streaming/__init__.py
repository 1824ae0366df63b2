"""Runs a transformers model one block at a time, so that its size does not matter."""

try:
    import accelerate  # noqa: F401
    import greenlet  # noqa: F401
    import torch  # noqa: F401
    import transformers  # noqa: F401
except ImportError as error:
    raise ImportError(f"mxq: {error}; install mxq with its extra: pip install '.[transformers]'") from None
