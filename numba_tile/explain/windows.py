"""Says what a window costs to write, and what its slices cost to read."""

from collections import Counter
from collections.abc import Iterator

from ..ir.program import Call, Program
from ..layout.copying import LEAST_ASYNC_BYTES
from ..layout.pitched import Vectors
from ..passes.plan import Plan
from ..passes.window_operations import CopyToWindow, ReadWindow, WriteWindow
from ..passes.windows.arrange import sharing_key
from .remarks import Remark


class WindowCosts:
    def __init__(self, program: Program, plan: Plan) -> None:
        self._plan = plan
        self._sharing = Counter(map(sharing_key, program.calls_of(ReadWindow)))

    def write(self, call: Call[WriteWindow]) -> str:
        place = f"to a window of {self._plan.windows[call].size:,} bytes in shared memory"
        place += ", which has two buffers" * (call in self._plan.alternating)
        if not isinstance(call.operation, CopyToWindow):
            return f"{place}, by {_instructions(self._plan.window_accesses[call], 'store')}"
        *lucky, usual, _ = self._plan.window_copies[call]
        means = "by cp.async" if usual.size >= LEAST_ASYNC_BYTES else "through registers"
        wider = " or ".join(str(path.size) for path in lucky)
        luck = f", or {wider} if the rows are so aligned" if lucky else ""
        luck += ", and element by element at an edge" * bool(call.operation.load.extension)
        return f"{place}, {means}, {usual.size} byte{'s' * (usual.size > 1)} at a time{luck}"

    def read(self, call: Call[ReadWindow]) -> str:
        loads = _instructions(self._plan.window_accesses[call], "load")
        count = self._sharing[sharing_key(call)]
        return f"from a window, by {loads}" + f" that {count} slices share" * (count > 1)

    def remarks(self, call: Call[WriteWindow] | Call[ReadWindow]) -> Iterator[Remark]:
        vectors = self._plan.window_accesses.get(call)
        if vectors and vectors.conflicts > 1:
            yield Remark(
                "Bank conflicts",
                f"{vectors.conflicts} lanes at a time want one bank, whatever the rows' pitch",
                "Along the contiguous axis, take long slices with a step of 1 or 2.",
            )


def _instructions(vectors: Vectors, kind: str) -> str:
    size = f"{vectors.size} byte{'s' * (vectors.size > 1)}"
    return f"{vectors.count} {kind}{'s' * (vectors.count != 1)} of {size}"
