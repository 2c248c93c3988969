"""Remarks on what slows a compiled kernel although no pass turned down a faster way.

Those that a pass does know of are its obstacles, whose words are in `remarks.py`.
"""

from collections.abc import Iterator

from ..compiler.resources import SPILL_ADVICE, Resources
from ..ir.program import Call, Value, is_call
from ..language.core.views import Permute, Reshape
from ..passes.operations import AcquireSlot, UnitMma
from ..passes.plan import Plan
from .remarks import Remark

# A result of 128 x 128 does this many multiplications for each element that it loads. With fewer,
# L2 can't keep up with `wgmma`: see the table of tile sizes in docs/benchmarks.md.
_ENOUGH_REUSE = 64

_FEWER_REGISTERS = (
    "Use smaller tiles, so that the accumulators fit in the registers, or num_worker_warps=8 if"
    " there are 4."
)
_SIMPLER_LOOP = "Try other tile sizes, and keep branches and thread code out of the loop."


def remarks_on_kernel(plan: Plan, resources: Resources) -> Iterator[Remark]:
    if resources.spills_heavily:
        yield _spills(plan)
    for text in resources.remarks:
        advice = _FEWER_REGISTERS if "insufficient register" in text else _SIMPLER_LOOP
        yield Remark("ptxas", text, advice if "serialized" in text else "")


def remarks_on_product(call: Call[UnitMma], resources: Resources) -> Iterator[Remark]:
    if not call.operation.unit.is_asynchronous:
        return
    if any("serialized" in text for text in resources.remarks):
        yield Remark(
            "Serialised",
            "each instruction waits for the one before",
            "See ptxas's remark above.",
        )
    rows, columns = call.result.shape[-2:]
    if rows * columns < _ENOUGH_REUSE * (rows + columns) and all(map(_streams, call.args[:2])):
        yield Remark(
            "Waits on L2",
            "a small result makes little use of each element that is loaded",
            "If the grid would still fill the GPU, use tiles of 128 x 128 or more.",
        )


def _spills(plan: Plan) -> Remark:
    """ptxas does not say whose registers spill."""
    reason, advice = "the tiles are too large for the registers", SPILL_ADVICE
    if plan.registers and not all(ring.by_tma for ring in plan.rings):
        reason += f", or the warps that load have too many addresses for their {plan.registers[0]}"
        advice += " A load by TMA needs only one address."
    return Remark("Heavy spills", reason, advice)


def _streams(operand: Value) -> bool:
    """Whether it is loaded anew in each iteration, and goes straight to the product."""
    while isinstance(operand.operation, Reshape | Permute):
        (operand,) = operand.sources
    call = operand.call
    return call is not None and is_call(call, AcquireSlot) and call.operation.ring.in_loop
