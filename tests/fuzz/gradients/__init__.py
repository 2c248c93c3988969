"""Random float64 programs, whose `vjp` and `jvp` must agree with finite differences."""
