"""Draws the table that run.py prints.

python benchmarks/run.py | python benchmarks/chart.py docs/benchmarks.svg
"""

import statistics
import sys

import matplotlib.pyplot as plt


def main() -> None:
    lines = sys.stdin.read().splitlines()
    header, _, *rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
    shares = [float(row[header.index("Share of best peer")]) for row in rows]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(10, 1 + len(rows) / 4), layout="constrained")
    names = [row[0].replace("`", "") for row in rows]
    colours = ["tab:blue" if share >= 1 else "tab:gray" for share in shares]
    colours[shares.index(min(shares))] = "tab:red"
    bars = axes.barh(names, [share - 1 for share in shares], left=1, color=colours)
    axes.bar_label(bars, [f"{share:.2f}" for share in shares], padding=3)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.5)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.01)
    axes.set(xlabel="Throughput, as a share of the best peer's")
    mean = statistics.geometric_mean(shares)
    figure.suptitle(f"{lines[0]}\nGeometric mean {mean:.2f}, worst {min(shares):.2f}")
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
