"""From a call of `launch` to a running kernel: arguments, compilers, cache and driver."""
