"""Times the plain matmul at every reasonable tile size, to show how much the choice matters."""

import itertools

import kernels
import torch
from cases import BF16, product, random, tiled
from race import OURS, check, milliseconds

N = 4096
SIDES, DEPTHS = (64, 128, 256), (32, 64, 128)


def main() -> None:
    a, b, out = (random(N, N, dtype=BF16) for _ in range(3))
    tiles = [tile for tile in itertools.product(SIDES, SIDES, DEPTHS) if tile[:2] != (256, 256)]
    runs = tiled(kernels.matmul, a, b, out, tiles=tiles)
    case, rates = product("matmul", a, b, out, a.float() @ b.float(), runs), {}
    for tile, run in zip(tiles, runs.values()):
        check(case, run, f"{OURS} {tile}")
        rates[tile] = case.work / milliseconds(run, 15) / 1e9
    best = max(rates.values())
    print(f"{torch.cuda.get_device_name()}: TFLOP/s at {N:,} cubed, and the share of the best\n")
    print(f"| M x N | {' | '.join(f'K = {depth}' for depth in DEPTHS)} |")
    print("| --- | ---: | ---: | ---: |")
    for m, n in dict.fromkeys(tile[:2] for tile in tiles):
        cells = (f"{rates[m, n, k]:.0f} ({rates[m, n, k] / best:.2f})" for k in DEPTHS)
        print(f"| {m} x {n} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
