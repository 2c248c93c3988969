"""A quick batch of random programs, and checks that the fuzzer itself is doing its job."""

import pytest
from derivatives import compiled_if_sampled
from fuzz import planted
from fuzz.compare import check, survey
from fuzz.gradients import search as gradients
from fuzz.reach import FEATURES
from fuzz.search import Search

import numba_tile as ct
from numba_tile.transforms.autodiff.rules.partials import PARTIALS

pytestmark = pytest.mark.usefixtures("compiler")


@pytest.mark.parametrize("seed", range(2))
def test_random_programs_agree(seed):
    search = Search().run(30, seed)
    assert len(search.tried) == 30 and not search.failures, search.report()


@pytest.mark.timeout(900)
def test_the_programs_reach_every_schedule(tile_mode):
    if tile_mode == "gpu":
        pytest.skip("runs no compiled code")
    search = Search(check=survey)
    for count in range(100, 1501, 50):
        search.run(count, seed=count)
        assert not search.failures, search.report()
        if not (missing := FEATURES.keys() - search.reached().keys()):
            return
    pytest.fail(f"1,500 programs never reached {missing}")


_PRODUCTS = """
import numba_tile as ct
from fuzz.arrays import Array

ARCHITECTURE, GRID, COUNT, BRANCHES_IN_A_FUNCTION = "sm_90", (3, 1, 1), {trips}, 100
ARRAYS = {{"x": Array("float16", (192, 64), (64, 1)), "out": Array("float32", (192, 64), (64, 1))}}

@ct.kernel
def kernel(count, x, out):
    total = ct.zeros((64, 64), ct.float32)
    for i in range(count):
        left = ct.load(x, (ct.bid(0), 0), (64, 64))
        right = ct.load(x, (i, 0), (64, 64))
        total = ct.mma(left, right, total)
    ct.store(out, (ct.bid(0), 0), total)
"""


def test_only_what_runs_counts_as_reached():
    busy, idle = (check(_PRODUCTS.format(trips=trips)) for trips in (2, 0))
    assert {"UnitMma", "a producer"} <= busy - idle
    assert "a ring with no trips" in idle - busy
    assert {"PingPongWait", "a ring with unequal trips", "Gather"}.isdisjoint(busy)


# The others can take a minute to find. `python -m fuzz --planted` looks for them all.
@pytest.mark.parametrize("bug", [planted.dropped_barrier, planted.loose_edge])
def test_a_planted_bug_is_found(bug, tile_mode):
    if tile_mode == "gpu":
        pytest.skip("these bugs could hang or fault a real GPU")
    ((text, _),) = planted.hunt(bug, seed=0).examples.values()
    check(text)  # Without the bug, the same program is fine.


def test_a_failure_shrinks_to_a_small_kernel():
    def refuse_sorts(text):
        assert "sort(" not in text

    search = Search(check=refuse_sorts).run(2000, seed=0, stop_at_failure=True)
    ((text, _),) = search.examples.values()
    assert "sort(" in text and len(text.partition("def kernel")[2].splitlines()) <= 8, text


@pytest.mark.parametrize("kind", gradients.WRITERS)
def test_the_derivatives_of_random_programs(kind):
    """Most are simulated, in the emulator. That runs the same derived programs, and is faster."""

    def check_some_compiled(text):
        with compiled_if_sampled(text, share=0.1):
            return gradients.check(text)

    count = 60 if kind == "indices" else 8
    search = gradients.GradientSearch(10, check_some_compiled, [kind]).run(count, seed=0)
    assert len(search.tried) == count and not search.failures, search.report()


def test_a_wrong_derivative_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(PARTIALS, "cos", lambda r, x: ct.sin(x))
    search = gradients.GradientSearch(60, kinds=["stencil"])
    with compiled_if_sampled("", share=0):
        ((text, error),) = search.run(50, seed=0, stop_at_failure=True).examples.values()
    assert "jvp's tangents are wrong" in error and "cos(" in text
    assert len(text.partition("def kernel")[2].splitlines()) <= 8, text
