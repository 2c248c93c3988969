"""The parts from which `native_launch.py` and `native_replay.py` build launchers in machine code.

guarded_function   builds a Python function with guards, out of LLVM IR
arguments          reads and checks numbers, constants and PyTorch tensors
driver_calls       encodes tensor maps, and calls the driver
"""
