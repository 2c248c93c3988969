"""Draws the table that run.py prints.

python benchmarks/run.py | python benchmarks/chart.py docs/benchmarks.svg
"""

import sys

import matplotlib.pyplot as plt


def main() -> None:
    lines = sys.stdin.read().splitlines()
    header, _, *rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
    shares = [float(row[header.index("Share of best peer")]) for row in rows]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(10, 1 + len(rows) / 4), layout="constrained")
    colours = ["tab:blue" if share >= 1 else "tab:gray" for share in shares]
    axes.bar_label(axes.barh([row[0] for row in rows], shares, color=colours), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.5)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set(xlabel="Throughput, as a share of the best peer's")
    figure.suptitle(lines[0])
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
