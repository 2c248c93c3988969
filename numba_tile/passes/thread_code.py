"""What thread code asks of the kernel around it."""

from ..frontend.device_functions import thread_code_in
from ..frontend.program import Program
from ..layout.shared import round_up
from .plan import Plan


def allows_producer(program: Program, plan: Plan) -> bool:
    """The barriers of a calling kernel, or of linked C++, would wait for the producer's warps."""
    return not plan.cooperative and not any(code.linked_files for code in thread_code_in(program))


def place_thread_arrays(program: Program, plan: Plan, start: int) -> int:
    """Each `cuda.shared.array` keeps its place for the whole kernel. Returns where they end."""
    arrays = {
        name: array
        for code in thread_code_in(program)
        for name, array in code.shared_arrays.items()
    }
    for name, (size, alignment) in arrays.items():
        plan.thread_arrays[name] = round_up(start, alignment)
        start = plan.thread_arrays[name] + size
    return start
