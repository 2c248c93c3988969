"""`python -m numba_tile script.py`: runs a program with `cuda.tile` standing for this package."""

import argparse
import os
import runpy
import sys

from .interop.alias import install_alias


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m numba_tile",
        description="Runs a Python program in which `import cuda.tile` gives numba-tile.",
    )
    parser.add_argument("-m", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script to run")
    program = options.command[0]
    if not options.m and not os.path.exists(program):
        parser.error(f"there is no file {program}")
    sys.argv = options.command
    install_alias()
    if options.m:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        # Python put the working directory there for us. A script expects its own.
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
