"""A quick batch of random programs, and checks that the fuzzer itself is doing its job."""

import pytest
from fuzz import planted
from fuzz.compare import arguments, check, loaded
from fuzz.search import Search


@pytest.fixture(autouse=True)
def _needs_the_compiler(tile_mode):
    if tile_mode == "simulator":
        pytest.skip("compares the simulator with compiled code")


@pytest.mark.parametrize("seed", range(2))
def test_random_programs_agree(seed):
    search = Search().run(50, seed)
    assert len(search.tried) == 50 and not search.failures, search.report()


def test_the_programs_reach_every_schedule():
    reached = set()

    def schedule(text):
        with loaded(text) as program:
            _, args = arguments(program)
            compiled = program.kernel.compile(*args, target=program.ARCHITECTURE)
        reached.update(map(_what_it_takes, compiled._program.calls()))

    products = {"WGMMA", "MMA_SYNC", "FMA"}
    rings = {"FillByTma", "FillByCopy", "FillFromRegisters", "Resident"}
    across_warps = {
        f"{name} through shared memory" for name in ("Convert", "Reduce", "Scan", "Pick")
    }
    wanted = {*products, *rings, *across_warps, "Stage", "Barrier", "Gather", "Atomic"}
    for seed in range(20):
        search = Search(check=schedule).run(100, seed)
        assert not search.failures, search.report()
        if wanted <= reached:
            return
    pytest.fail(f"2,000 programs never reached {wanted - reached}")


def _what_it_takes(call):
    if unit := getattr(call.operation, "unit", None):
        return unit.name
    has_scratch = bool(getattr(call.plan, "scratch_bytes", 0))
    return type(call.operation).__name__ + " through shared memory" * has_scratch


# The other three can take a minute to find. `python -m fuzz --planted` looks for all five.
@pytest.mark.parametrize("bug", [planted.dropped_barrier, planted.loose_edge])
def test_a_planted_bug_is_found(bug, tile_mode):
    if tile_mode == "gpu":
        pytest.skip("these bugs could hang or fault a real GPU")
    ((text, _),) = planted.hunt(bug, seed=0).examples.values()
    check(text)  # Without the bug, the same program is fine.


def test_a_failure_shrinks_to_a_small_kernel():
    def refuse_scans(text):
        assert "cumsum" not in text

    search = Search(check=refuse_scans).run(2000, seed=0, stop_at_failure=True)
    ((text, _),) = search.examples.values()
    assert "cumsum" in text and len(text.partition("def kernel")[2].splitlines()) <= 8, text
