"""Native twins of loads, stores, atomics and `cp.async`. Each first calls `history.check`."""

from collections.abc import Sequence

from llvmlite import ir

from ..primitives.assembly import F32, F64, I1, I8, I16, I32, I64, declare
from . import fibers, history
from .arithmetic import flush_subnormal
from .clocks import Stream
from .fibers import LANES
from .history import GLOBAL, ORDERED, READS, SHARED, WRITES
from .narrow_floats import FORMATS, narrow, widen
from .twin import Record, Twin

_SPACES = {"global": GLOBAL, "shared": SHARED}


def shared_base(twin: Twin) -> None:
    twin.finish([twin.trunc(twin.thread["shared_base"], I32)])


def checked(
    twin: Twin,
    space: int,
    kind: int,
    address: ir.Value,
    size: ir.Value | int,
    alignment: ir.Value | int,
    *,
    instance: ir.Value | int = 0,
    stream: Stream = Stream.THREAD,
) -> ir.Value:
    """Checks an access, and returns its host address. After a fault the thread never resumes."""
    thread, address = twin.thread, twin.zext(address, I64)
    records = Record(twin, history.HISTORY, thread["history"])
    access = Record(twin, history.ACCESS, records["access"])
    warp = twin.udiv(thread["index"], I64(LANES))
    lane = twin.shl(I64(1), twin.urem(thread["index"], I64(LANES)))
    agent = twin.add(twin.mul(records["threads"], I64(stream.value)), twin.mul(warp, I64(LANES)))
    fields = {
        "space": space,
        "rank": thread["rank"],
        "address": address,
        "size": size,
        "alignment": alignment,
        "kind": kind,
        "site": twin.site,
        "instance": instance,
        "warp": warp,
        "lanes": lane,
        "agent": agent,
        "members": lane,
    }
    for name, value in fields.items():
        access[name] = value
    check = twin.inttoptr(I64(history.check.address), ir.FunctionType(I64, [I64] * 3).as_pointer())
    verdict = twin.call(check, [records.address, access.address_of("address"), I64(1)])
    with twin.if_then(twin.icmp_signed("!=", verdict, I64(history.FINE))):
        twin.stop(fibers.FAULTED)
    return twin.add(address, thread["shared_origin"]) if space == SHARED else address


def _count_visit(twin: Twin) -> ir.Value:
    """How often the thread has been at this site, this time included."""
    counter = twin.element(twin.thread["visits"], I32, twin.site)
    visits = twin.add(twin.load(counter), I32(1))
    twin.store(visits, counter)
    return twin.zext(visits, I64)


def pause_if_polling(twin: Twin) -> None:
    """A thread that comes back to an atomic may be waiting for another, so let the others run."""
    with twin.if_then(twin.icmp_unsigned(">", _count_visit(twin), I64(1))):
        twin.thread["polled"] = twin.site
        twin.stop(fibers.PAUSED)


def _skip_unless_predicate(twin: Twin, results: Sequence[ir.Value] = ()) -> None:
    with twin.if_then(twin.not_(twin.predicate)):
        twin.finish(results)


def _word_in_memory(twin: Twin, word: ir.Type) -> ir.Type:
    return I8 if twin.options["size"] == 1 else word


def load(twin: Twin) -> None:
    *otherwise, address = twin.operands
    space, size = _SPACES[twin.options["space"]], twin.options["size"]
    if poison := twin.options["poison"]:
        filled = (bytes([poison]) * min(size, word.type.width // 8) for word in otherwise)
        otherwise = [old.type(int.from_bytes(new)) for old, new in zip(otherwise, filled)]
    if otherwise:
        _skip_unless_predicate(twin, otherwise)
    if twin.options["ordering"]:
        pause_if_polling(twin)
    kind = READS | ORDERED if twin.options["ordering"] else READS
    source = checked(twin, space, kind, address, size, size)
    words = [
        twin.load(twin.element(source, _word_in_memory(twin, word), index))
        for index, word in enumerate(twin.result_types)
    ]
    twin.finish([twin.zext(word, twin.result_types[0]) for word in words])


def store(twin: Twin) -> None:
    address, *words = twin.operands
    space, size = _SPACES[twin.options["space"]], twin.options["size"]
    # A scatter may repeat an index, which is no race. So all of its stores get one `instance`.
    instance = twin.or_(twin.shl(twin.statement, I64(32)), _count_visit(twin))
    _skip_unless_predicate(twin)
    kind = WRITES | ORDERED if twin.options["ordering"] else WRITES
    target = checked(
        twin, space, kind, address, size, size, instance=instance if space == GLOBAL else 0
    )
    for index, word in enumerate(words):
        stored = _word_in_memory(twin, word.type)
        twin.store(twin.trunc(word, stored), twin.element(target, stored, index))
    if space == GLOBAL:
        twin.processor["wrote"] = True
    twin.finish()


def copy_async(twin: Twin) -> None:
    """Copies at once, but as an agent that clocks cover only once the copies are awaited."""
    shared, source, valid = twin.operands
    _skip_unless_predicate(twin)
    size, stream = twin.options["size"], Stream.COPY_ASYNC
    target = twin.element(checked(twin, SHARED, WRITES, shared, size, size, stream=stream), I8)
    fill = declare(twin.module, "llvm.memset.p0.i32", ir.VoidType(), target.type, I8, I32, I1)
    twin.call(fill, [target, I8(twin.options["poison"]), I32(size), I1(0)])
    with twin.if_then(twin.icmp_unsigned(">", valid, I32(size))):
        twin.stop(twin.site)  # for `refuse_copy`
    with twin.if_then(twin.icmp_unsigned("!=", valid, I32(0))):
        data = twin.element(checked(twin, GLOBAL, READS, source, valid, size, stream=stream), I8)
        copy = declare(
            twin.module, "llvm.memcpy.p0.p0.i32", ir.VoidType(), target.type, data.type, I32, I1
        )
        twin.call(copy, [target, data, valid, I1(0)])
    twin.finish()


def atomic(twin: Twin) -> None:
    """Only one fiber runs at a time, so a load and then a store are atomic enough."""
    results = len(twin.result_types)
    address, *words = twin.operands[results:]
    replacement = [words.pop()] if twin.options["operation"] == "cas" else []
    _skip_unless_predicate(twin, twin.operands[:results])
    pause_if_polling(twin)
    size = len(words) * twin.to_bits(words[0]).type.width // 8
    host_address = checked(twin, GLOBAL, WRITES | ORDERED, address, size, size)
    targets = [twin.element(host_address, word.type, index) for index, word in enumerate(words)]
    olds = [twin.load(target) for target in targets]
    for target, old, word in zip(targets, olds, words):
        new = _updated(twin, old, word, *replacement)
        with twin.if_then(twin.icmp_unsigned("!=", twin.to_bits(old), twin.to_bits(new))):
            twin.store(new, target)
            twin.processor["wrote"] = True
    twin.finish(olds[:results])


def _updated(twin: Twin, old: ir.Value, value: ir.Value, *replacement: ir.Value) -> ir.Value:
    operation, kind = twin.options["operation"], twin.options["kind"]
    if operation == "exch":
        return value
    if operation == "cas":
        matches = twin.icmp_unsigned("==", twin.to_bits(old), twin.to_bits(value))
        return twin.select(matches, replacement[0], old)
    if operation in ("min", "max"):
        compare = twin.icmp_signed if kind.startswith("s") else twin.icmp_unsigned
        return twin.select(compare("<" if operation == "min" else ">", old, value), old, value)
    if kind.endswith("x2"):
        low, high = (
            _float_sum(twin, kind[:-2], *(twin.trunc(twin.lshr(x, at), I16) for x in (old, value)))
            for at in (I32(0), I32(16))
        )
        return twin.or_(twin.zext(low, I32), twin.shl(twin.zext(high, I32), I32(16)))
    if kind in ("f16", "bf16", "f32", "f64"):
        return _float_sum(twin, kind, old, value)
    combine = {"add": twin.add, "and": twin.and_, "or": twin.or_, "xor": twin.xor}[operation]
    return combine(old, value)


def _float_sum(twin: Twin, kind: str, old: ir.Value, value: ir.Value) -> ir.Value:
    if kind in FORMATS:
        total = twin.fadd(widen(twin, FORMATS[kind], old), widen(twin, FORMATS[kind], value))
        return narrow(twin, FORMATS[kind], total)
    left, right = (twin.bitcast(term, F32 if kind == "f32" else F64) for term in (old, value))
    if kind == "f64":
        return twin.bitcast(twin.fadd(left, right), old.type)
    # In global memory, an atomic sum of floats flushes subnormals.
    total = twin.fadd(flush_subnormal(twin, left), flush_subnormal(twin, right))
    return twin.bitcast(flush_subnormal(twin, total), old.type)
