"""The IR's own tools: the verifier, cloning, and the tables of rules."""

import dataclasses

import numpy as np
import pytest

import numba_tile as ct
from numba_tile.ir.printer import format_program
from numba_tile.ir.program import Call, If
from numba_tile.ir.rewriting import copy_of
from numba_tile.ir.verifier import verify
from numba_tile.language.core.base import Composite, Effect, Operation, Pure, TileSpec
from numba_tile.language.core.collective import Mma
from numba_tile.language.core.memory import Scatter, Store
from numba_tile.layout.linear import index_bits
from numba_tile.layout.registers import SCALAR, blocked
from numba_tile.passes import operations, pipeline
from numba_tile.passes.analysis.facts import FACT_RULES
from numba_tile.passes.layouts.rules import LAYOUT_RULES

pytestmark = pytest.mark.usefixtures("compiler")


@ct.kernel
def nested(x, n):
    total = ct.zeros((32,), ct.float32)
    for i in range(n):
        if i % 2:
            total = total + ct.load(x, (i,), (32,))
    while n > 0:
        n, total = n // 2, total * 2
    ct.store(x, (0,), total)


@pytest.fixture
def program():
    return nested.compile(np.zeros(64, np.float32), 2)._source


def test_a_copy_reads_the_same_and_shares_no_values(program):
    copy = copy_of(program)
    verify(copy, "copy")
    assert format_program(copy) == format_program(program)
    ours, theirs = ({v for each in it.walk() for v in each.operands} for it in (copy, program))
    assert ours.isdisjoint(theirs)


def use_after_its_loop(program):
    program.calls_of(Store)[0].args[-1] = program.loops()[0].phis[0].current


def use_after_its_arm(program):
    (branch,) = (each for each in program.walk() if isinstance(each, If))
    program.loops()[0].phis[0].next = branch.phis[0].incoming[0]


def use_before_its_definition(program):
    program.insert(0, program.statements.pop())


def wrong_result_type(program):
    program.calls_of(Store)[0].result.spec = TileSpec(ct.int32)


def wrong_phi_type(program):
    program.loops()[0].phis[0].initial = program.parameters[1]


def wrong_layout(program):
    program.loops()[0].phis[0].result.layout = SCALAR


def missing_layout(program):
    program.loops()[0].phis[0].result.layout = blocked(index_bits((32,)), 0, 0)


def defined_twice(program):
    store = program.calls_of(Store)[0]
    program.append(Call(store.operation, store.args, result=store.result))


@pytest.mark.parametrize(
    "damage, message",
    [
        (use_after_its_loop, r"not in scope:\s+store\("),
        (use_after_its_arm, r"not in scope:.* for "),
        (use_before_its_definition, r"not in scope:\s+store\("),
        (wrong_result_type, r"should give None:.* store\("),
        (wrong_phi_type, r"differ in type:.* for "),
        (wrong_layout, r"does not fit its tile:.* for "),
        (missing_layout, r"differ in layout:.* for "),
        (defined_twice, r"another definition:\s+store\("),
    ],
)
def test_the_verifier_names_the_pass_and_the_statement(damage, message, monkeypatch):
    def faulty(program, plan):
        damage(program)

    monkeypatch.setattr(pipeline, "PASSES", [faulty])
    with pytest.raises(ct.TileInternalError, match=f"(?s)After the pass faulty, .*{message}"):
        nested.compile(np.zeros(64, np.float32), 2)


# The passes add these when the facts and the layouts are settled.
AFTER_LAYOUTS = (
    *(operations.Move, operations.WaitMma, operations.ReleaseSlot, operations.ProxyFence),
    *(operations.Barrier, operations.PingPongWait, operations.PingPongSignal),
    *(operations.Prefetch, operations.Keep, operations.Recall, operations.NextFunction),
)
# No pass meets the operations of these modules.
ONLY_IN_DIFFERENTIATION = "numba_tile.language.markers", "numba_tile.transforms.autodiff.operations"


def our_operations(kind=Operation):
    """Those that a statement can have, and not the classes that only group them."""
    kept = (sub for sub in kind.__subclasses__() if sub.__module__ not in ONLY_IN_DIFFERENTIATION)
    found = [each for sub in kept for each in our_operations(sub)]
    is_ours = kind.__module__.startswith("numba_tile.")
    return found or [kind] * is_ours


@pytest.mark.parametrize("kind", our_operations())
def test_every_operation_has_its_rules(kind):
    assert kind.result is not Operation.result
    assert hasattr(kind, "has_effect") and hasattr(kind, "is_pure")
    if issubclass(kind, AFTER_LAYOUTS):
        return
    assert kind.result is Effect.result or issubclass(kind, Store | Scatter) or FACT_RULES.of(kind)
    is_always_expanded = issubclass(kind, Composite) and kind.has_lowering is Composite.has_lowering
    assert is_always_expanded or kind is Mma or LAYOUT_RULES.of(kind)


@pytest.mark.parametrize("table", [FACT_RULES, LAYOUT_RULES])
@pytest.mark.parametrize("base", [Pure, Effect])
def test_a_missing_rule_is_an_error_that_says_where_to_add_it(table, base):
    @dataclasses.dataclass(frozen=True)
    class Novel(base):
        pass

    with pytest.raises(NotImplementedError, match="Novel has no .* in numba_tile.passes"):
        table[Novel()]
