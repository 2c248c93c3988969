"""A derived kernel is launched like any other: again and again, tuned, pickled and cached."""

import gc
import pickle
import weakref

import pytest
import torch
from derivatives import normal
from support import DEVICE

import numba_tile as ct


@ct.kernel
def iterates(x, w, out, steps, scale, TILE: ct.Constant[int] = 8):
    state = ct.load(x, (ct.bid(0), 0), (1, TILE))
    for _ in range(steps):
        state = ct.sin(state * ct.load(w, (0,), (TILE,)))
    ct.store(out, (ct.bid(0), 0), state * scale)


def check(forward, backward, rows=5, steps=2, scale=1.5):
    x, w, out, given = normal(rows, 7), normal(7), normal(rows, 7), normal(rows, 7)
    found = [torch.zeros_like(x), torch.zeros_like(w)]
    forward[rows](x, w, out, steps, scale)
    backward[rows](*map(ct.Dual, (x, w, out), (*found, given)), steps, scale)
    state = x.requires_grad_()
    w.requires_grad_()
    for _ in range(steps):
        state = (state * w).sin()
    torch.testing.assert_close(found, list(torch.autograd.grad(state * scale, (x, w), given)))
    return weakref.ref(found[0])


def test_later_launches_have_their_own_arrays_numbers_and_tapes():
    for rows, steps, scale in [(5, 2, 1.5), (5, 2, -3.0), (5, 9, 1.0), (2, 9, 1.0), (5, 1, 0.5)]:
        check(iterates, ct.vjp(iterates), rows, steps, scale)
    assert ct.vjp(iterates) is ct.vjp(iterates)


def test_no_array_is_kept_alive():
    gradient = check(iterates, ct.vjp(iterates), rows=3)
    gc.collect()
    assert gradient() is None


def test_a_tuned_kernel():
    tuned = ct.autotune(TILE=(8, 16))(iterates)
    check(tuned, ct.vjp(tuned))


def test_pickled_and_with_hints(compiler):
    hinted = pickle.loads(pickle.dumps(ct.vjp(iterates).replace_hints(num_worker_warps=8)))
    x, w, out = (ct.Dual(normal(*shape), normal(*shape)) for shape in ((5, 7), (7,), (5, 7)))
    assert [each.threads for each in hinted.compile(x, w, out, 2, 1.0)] == [256]


def test_the_cache_tells_a_kernel_from_its_derivatives(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_TILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_TILE_CACHE_MB", "64")
    x, w, out = (ct.Dual(normal(*shape), normal(*shape)) for shape in ((5, 7), (7,), (5, 7)))

    def cubins():
        derived = (derive(iterates).compile(x, w, out, 2, 1.0) for derive in (ct.vjp, ct.jvp))
        return [each.cubin for (each,) in derived]

    first, files = cubins(), sorted(tmp_path.rglob("*"))
    assert first[0] != first[1] and len([each for each in files if each.is_file()]) >= 2
    assert cubins() == first and sorted(tmp_path.rglob("*")) == files


def test_a_gradient_that_is_written_has_a_new_version():
    x, w, out = (ct.Dual(normal(*shape), normal(*shape)) for shape in ((5, 7), (7,), (5, 7)))
    ct.vjp(iterates)[5](x, w, out, 2, 1.0)
    assert x.gradient._version and w.gradient._version
    assert not (x.array._version or out.array._version or out.gradient._version)


@pytest.mark.gpu
def test_in_a_cuda_graph():
    x, w, out = (ct.Dual(normal(*s), normal(*s), accumulate=False) for s in ((5, 7), (7,), (5, 7)))
    ct.vjp(iterates)[5](x, w, out, 2, 1.0)
    expected, graph = [x.gradient * 2, w.gradient * 2], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ct.vjp(iterates)[5, torch.cuda.current_stream(DEVICE)](x, w, out, 2, 1.0)
    out.gradient.mul_(2)
    graph.replay()
    torch.testing.assert_close([x.gradient, w.gradient], expected)
