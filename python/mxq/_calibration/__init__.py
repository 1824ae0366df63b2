"""Calibrates a model block by block. docs/gptq.md has the method.

runner.py       what the program calls for --data
sequential.py   the loop over the blocks
collector.py    the passes over one block, and the statistics that they give
trace.py        what one execution of a block shows
solver.py       the target weights, and GPTQ on the CPU; gpu_solver.py has it for the GPU
heads.py        the feedback between the rows of a head of queries or keys
budget.py       --bits, with sensitivity.py
statistics.py   the file that `mxq calibrate` writes
"""

from .. import _streaming  # noqa: F401  It says how to install what is missing.
