"""The compiler's decisions, one to a file. `schedule.py` runs them in order. None emits code."""
