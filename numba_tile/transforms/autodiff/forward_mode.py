"""The stages of `jvp`: the linearized kernel, and what must be cleared before it runs."""

from ...ir.program import Program
from .analysis.host_values import Sizes
from .derivation import Derivation, Request, finish
from .operations import ApplyRule
from .plan import Launch, Plan
from .rules.locks import store_under_locks
from .rules.refusals import refusal
from .schedule.coverage import clear_unless_filled


def plan_jvp(source: Program, request: Request, sizes: Sizes) -> Plan:
    derivation = Derivation(source, "jvp", request, sizes)
    program, plan, writes = derivation.program, derivation.plan, derivation.linearize()
    for call in program.calls_of(ApplyRule):
        note = "Its rule is for gradients. Use ct.vjp, or call the helper without custom_vjp."
        raise refusal("a function under custom_vjp in forward mode", call.location, note)
    launch, replaced = Launch(program), request.replaced & derivation.of_outputs
    plan.steps += clear_unless_filled(launch, list(writes.values()), replaced)
    launch.notes = derivation.notes + store_under_locks(program, writes, request.grid_axes, plan)
    finish(program)
    plan.steps.append(launch)
    return plan
