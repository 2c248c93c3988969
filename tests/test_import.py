"""Importing the package is quick because it leaves the compiler and the driver for later."""

import subprocess
import sys

HEAVY = {"cuda", "filelock", "jax", "llvmlite", "ml_dtypes", "numba", "torch", "tqdm"}


def test_importing_it_and_defining_a_kernel_load_no_compiler_driver_or_framework():
    program = (
        "import sys; before = set(sys.modules); import numba_tile as ct;"
        " ct.autotune(N=(1, 2))(ct.kernel(lambda N: None)); print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numba_tile" in loaded
    assert not HEAVY & {name.partition(".")[0] for name in loaded}
