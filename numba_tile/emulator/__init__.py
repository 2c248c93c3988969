"""Runs the LLVM IR of a kernel on the CPU, lane by lane, and reports the faults a GPU would hide.

`retarget` swaps each primitive for its twin. What one lane can do alone runs natively, in that
lane's fiber. For the rest the lane stops, and `scheduler` calls a twin in Python for its warp.
"""

from .kernel import EmulatedKernel

__all__ = ["EmulatedKernel"]
