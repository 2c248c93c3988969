"""Races numba-tile against its peers, and prints a Markdown table.

python benchmarks/run.py [--cutile CHECKOUT] [CASE ...]
"""

import argparse
import importlib
import pkgutil
from pathlib import Path

import cases
import cutile_samples
import torch
import triton
from race import OURS, Result, race

CASES = {
    name: case
    for module in pkgutil.iter_modules(cases.__path__, "cases.")
    for name, case in importlib.import_module(module.name).CASES.items()
}


def row(result: Result) -> str:
    rates = {who: f"{rate:,.0f}" for who, rate in result.rates.items()}
    ours = rates.pop(OURS)
    peers = "; ".join(f"{who} {rate}" for who, rate in rates.items())
    cells = [result.name, result.unit, ours, peers, f"{result.share:.2f}", result.settings[OURS]]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--cutile", type=Path, help="a checkout of cutile-python, for its samples")
    options = parser.parse_args()
    if options.cutile:
        CASES.update(cutile_samples.cases(options.cutile))
    names = options.cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    torch.manual_seed(0)
    print(
        torch.cuda.get_device_name(),
        f"PyTorch {torch.__version__}",
        f"Triton {triton.__version__}\n",
        sep=", ",
    )
    print(f"| Kernel | Unit | {OURS} | Peers | Share of best peer | Our tile |")
    print("| --- | --- | ---: | --- | ---: | --- |")
    for name in names:
        print(row(race(CASES[name]())), flush=True)


if __name__ == "__main__":
    main()
