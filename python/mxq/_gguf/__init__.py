"""Calibrates and scores GGUF models. They run in transformers, as the model that they were converted from.

original.py   finds that model
matching.py   finds each row of a GGUF tensor in that model, by its values
overlay.py    gives that model the values of a quantized GGUF file
"""

from .. import _streaming  # noqa: F401  It says how to install what is missing.
