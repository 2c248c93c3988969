"""Trains a transformer made of tile kernels beside PyTorch's own, and compares their losses.

python examples/train_transformer.py
torchrun --standalone --nproc-per-node 2 examples/train_transformer.py
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformer_ops as ops
from torch import nn

VOCABULARY, HEAD_DEPTH = 256, 64
HALF = torch.bfloat16
TOLERANCE = 0.02


class TileLayers:
    def norm(self, x, weight):
        return ops.norm(x, weight)

    def attention(self, qkv):
        return ops.attention(qkv)[0]

    def mlp(self, x, up, down):
        return ops.mlp(x, up, down)


class TorchLayers:
    def norm(self, x, weight):
        return F.rms_norm(x, weight.shape, weight, ops.EPS).to(HALF)

    def attention(self, qkv):
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    def mlp(self, x, up, down):
        return F.gelu(x @ up.T, approximate="tanh") @ down.T


def matrix(rows, columns):
    return nn.Parameter(0.02 * torch.randn(rows, columns))


class Block(nn.Module):
    def __init__(self, layers, width):
        super().__init__()
        self.layers = layers
        self.first_gain, self.second_gain = (nn.Parameter(torch.ones(width)) for _ in range(2))
        self.qkv, self.mix = matrix(3 * width, width), matrix(width, width)
        self.up, self.down = matrix(4 * width, width), matrix(width, 4 * width)

    def forward(self, x, batch):
        qkv = self.layers.norm(x, self.first_gain) @ self.qkv.to(HALF).T
        heads = self.layers.attention(qkv.view(batch, -1, 3, x.shape[1] // HEAD_DEPTH, HEAD_DEPTH))
        x = x + heads.reshape(x.shape) @ self.mix.to(HALF).T
        normed = self.layers.norm(x, self.second_gain)
        return x + self.layers.mlp(normed, self.up.to(HALF), self.down.to(HALF))


class Transformer(nn.Module):
    """The weights and the residual stream are float32, and the products are bfloat16."""

    def __init__(self, layers, depth, width, length):
        super().__init__()
        self.layers = layers
        self.words, self.places = matrix(VOCABULARY, width), matrix(length, width)
        self.blocks = nn.ModuleList(Block(layers, width) for _ in range(depth))
        self.gain, self.head = nn.Parameter(torch.ones(width)), matrix(VOCABULARY, width)

    def forward(self, tokens, targets):
        x = (F.embedding(tokens, self.words) + self.places).flatten(0, 1)
        for block in self.blocks:
            x = block(x, len(tokens))
        logits = self.layers.norm(x, self.gain) @ self.head.to(HALF).T
        return F.cross_entropy(logits.float(), targets.flatten())


def make_step(layers, depth, width, length, device, **compile_options):
    """A function that trains a new model on one batch. Every such model starts the same."""
    torch.manual_seed(0)
    model = Transformer(layers, depth, width, length).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    model = torch.compile(model, fullgraph=True, **compile_options)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)

    def step(tokens, targets):
        optimizer.zero_grad()
        loss = model(tokens, targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def make_batch(batch, length, device, seed):
    """Each row counts in steps of 1 to 4, so the next token takes more than the last to guess."""
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(VOCABULARY, (batch, 1), generator=generator)
    strides = torch.randint(1, 5, (batch, 1), generator=generator)
    rows = ((starts + strides * torch.arange(length + 1)) % VOCABULARY).to(device)
    return rows[:, :-1].contiguous(), rows[:, 1:].contiguous()


def join_processes():
    """Returns this process's rank and device. NCCL needs a GPU for each process; gloo doesn't."""
    gpus = 0 if os.environ.get("NUMBA_TILE_EMULATE") == "1" else torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    return int(os.environ.get("RANK", 0)), "cuda" if gpus else "cpu"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in dict(steps=60, depth=2, width=256, length=256, batch=16).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    options = parser.parse_args()
    rank, device = join_processes()
    model = (options.depth, options.width, options.length, device)
    ours = make_step(TileLayers(), *model, backend=options.backend)
    theirs = make_step(TorchLayers(), *model, backend="eager")

    losses = []
    for number in range(options.steps):
        batch = make_batch(options.batch, options.length, device, rank * options.steps + number)
        losses.append((ours(*batch).item(), theirs(*batch).item()))
        if rank == 0 and (number % 10 == 0 or number == options.steps - 1):
            print("step {:3}: loss {:.4f}, and PyTorch's {:.4f}".format(number, *losses[-1]))

    tile_losses, torch_losses = torch.tensor(losses).T
    torch.testing.assert_close(tile_losses, torch_losses, rtol=TOLERANCE, atol=0)
    gap = (tile_losses / torch_losses - 1).abs().max()
    print(f"Process {rank}: the loss stays within {gap:.2%} of PyTorch's")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
