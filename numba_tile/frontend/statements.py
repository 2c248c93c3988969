"""Reads a function's statements once, in order, and emits what can't be done at compile time."""

import ast

from ..errors import TileSyntaxError, TileValueError
from ..ir import program
from ..ir.builder import tile_of
from ..language.combiners import CombinerRecorder
from ..language.core.base import TileSpec
from ..language.machine import current_machine
from ..language.printing import assert_
from . import calls, contexts, operators, static
from .builder import Path
from .frames import Frame, Loop
from .iteration import steps_of
from .joins import RESULT
from .loops import OpenLoop
from .numba_code import Check
from .source import assigned_names
from .walker import assign, choose, condition, evaluate, execute, execute_all
from .widening import widen_before_loop, widen_before_repeat


@execute.register
def _pass(node: ast.Pass, frame: Frame) -> None:
    pass


@execute.register
def _expression(node: ast.Expr, frame: Frame) -> None:
    evaluate(node.value, frame)


@execute.register
def _assign(node: ast.Assign, frame: Frame) -> None:
    value = evaluate(node.value, frame)
    for target in node.targets:
        assign(target, value, frame)


@execute.register
def _annotated_assign(node: ast.AnnAssign, frame: Frame) -> None:
    if node.value:
        assign(node.target, evaluate(node.value, frame), frame)


@execute.register
def _augmented_assign(node: ast.AugAssign, frame: Frame) -> None:
    left, right = evaluate(node.target, frame), evaluate(node.value, frame)
    frame.at(node)
    assign(node.target, operators.augmented(node.op, left, right), frame)


@execute.register
def _define(node: ast.FunctionDef, frame: Frame) -> None:
    decorators = [evaluate(decorator, frame) for decorator in node.decorator_list]
    function = calls.make_closure(node, frame)
    for decorator in reversed(decorators):
        frame.at(node)
        function = calls.call(frame.builder, decorator, [function], {})
    frame.assign(node.name, function)


@execute.register
def _if(node: ast.If, frame: Frame) -> None:
    test = condition(node.test, frame)
    frame.seen.branch(node, test)
    choose(
        frame,
        test,
        lambda: execute_all(node.body, frame),
        lambda: execute_all(node.orelse, frame),
        node=node,
    )


def _check_loop_is_allowed() -> None:
    if isinstance(machine := current_machine(), CombinerRecorder):
        raise TileSyntaxError(f"Loops inside {machine.kind} body are not supported")


def _open_loop(node: ast.For | ast.While, frame: Frame, loop: program.Loop) -> OpenLoop:
    if node.orelse:
        raise TileSyntaxError("Unsupported syntax: a loop with an `else`")
    return OpenLoop(frame, loop, assigned_names([node]))


def _read_body(
    node: ast.For | ast.While,
    frame: Frame,
    loop: OpenLoop,
    widened: dict[str, TileSpec],
    can_end: bool,
) -> None:
    builder, jumps = frame.builder, Loop(False, len(frame.cleanups))
    frame.loops.append(jumps)
    execute_all(node.body, frame)
    frame.loops.pop()
    frame.at(node)
    continuing = jumps.continues + [builder.path] * builder.reachable
    head = Path(loop.loop.body, loop.variables)
    widen_before_repeat(frame, node, head, continuing + jumps.breaks, widened)
    loop.close(continuing, jumps.breaks, can_end)


@execute.register
def _while(node: ast.While, frame: Frame) -> None:
    builder = frame.builder
    frame.at(node)
    _check_loop_is_allowed()
    widened = widen_before_loop(frame, node)
    loop = _open_loop(node, frame, statement := program.While(builder.location))
    builder.resume(Path(statement.test, dict(loop.variables)))
    test = condition(node.test, frame)
    statement.args = [builder.merge(statement.test, {builder.path: test})]
    builder.resume(Path(statement.body, dict(loop.variables)))
    builder.reachable = test is not False
    _read_body(node, frame, loop, widened, can_end=test is not True)


@execute.register
def _for(node: ast.For, frame: Frame) -> None:
    if static.is_static_iter(node.iter, frame):
        return _unroll(node, frame)
    builder, looped = frame.builder, evaluate(node.iter, frame)
    frame.at(node.iter)
    steps = steps_of(looped)
    frame.at(node)
    _check_loop_is_allowed()
    start, stop, step = map(builder.value_of, steps.bounds())
    widened = widen_before_loop(frame, node)
    loop = _open_loop(node, frame, statement := program.For(start, stop, step, builder.location))
    builder.resume(Path(statement.body, dict(loop.variables)))
    assign(node.target, steps.item(tile_of(statement.index)), frame)
    _read_body(node, frame, loop, widened, can_end=True)


def _unroll(node: ast.For, frame: Frame) -> None:
    frame.loops.append(Loop(True, len(frame.cleanups)))
    for item in static.items(node.iter, frame):
        frame.at(node.iter)
        assign(node.target, item, frame)
        execute_all(node.body, frame)
    frame.loops.pop()
    execute_all(node.orelse, frame)


@execute.register(ast.Break)
@execute.register(ast.Continue)
def _leave_iteration(node: ast.Break | ast.Continue, frame: Frame) -> None:
    loop = frame.loops[-1]
    frame.at(node)
    if loop.is_static:
        kind = type(node).__name__
        raise TileSyntaxError(f"{kind} in a for loop with static_iter() is not supported")
    contexts.unwind(frame, loop.cleanups)
    paths = loop.breaks if isinstance(node, ast.Break) else loop.continues
    paths.append(frame.builder.leave_path())


@execute.register
def _return(node: ast.Return, frame: Frame) -> None:
    frame.at(node)
    if any(loop.is_static for loop in frame.loops):
        raise TileSyntaxError("Returning from a for loop is not supported with static_iter()")
    frame.assign(RESULT, evaluate(node.value, frame) if node.value else None)
    contexts.unwind(frame, 0)
    calls.finish(frame)


@execute.register
def _raise(node: ast.Raise, frame: Frame) -> None:
    static.raise_exception(node, frame)


@execute.register
def _check(node: Check, frame: Frame) -> None:
    test = condition(node.test, frame)
    frame.at(node)
    if test is False and frame.builder.region is frame.region:
        raise TileValueError(f"{frame.name}() fails for arguments of these types: {node.message}")
    assert_(test, node.message)
    frame.builder.reachable = test is not False


@execute.register
def _with(node: ast.With, frame: Frame) -> None:
    depth = len(frame.cleanups)
    contexts.enter_all(node, frame)
    execute_all(node.body, frame)
    if frame.builder.reachable:
        contexts.unwind(frame, depth)
    del frame.cleanups[depth:]
