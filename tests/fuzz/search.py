"""Tries random programs, and shrinks the first failure of each kind."""

import collections
import contextlib
import hashlib
import itertools
import time
import traceback

import hypothesis
from derivatives import WrongDerivative

from numba_tile import TileError
from numba_tile.runtime.switches import is_emulating

from .compare import Difference, check, multiprocessors
from .programs import programs

_BATCH = 10  # In a longer run, most of Hypothesis's programs are near copies, with one schedule.


class _Failed(Exception):
    pass


class _Finished(BaseException):
    """Leaves Hypothesis, which would take an ordinary exception for a failure."""


def kind_of(error):
    """Failures of one kind probably have one cause."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, TileError | Difference | WrongDerivative):
        return " ".join(str(error).split()[:2]).strip(",:")
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}"


def describe(error):
    causes = traceback.format_exception(error.__cause__, limit=-3) if error.__cause__ else []
    return f"{type(error).__name__}: {error}\n{''.join(causes)}"


class Search:
    """`tried` counts distinct programs, and leaves out those that were met while shrinking."""

    def __init__(self, shrink_seconds=30, check=check):
        self.shrink_seconds, self.check = shrink_seconds, check
        self.tried = {}  # by each program's digest, what it reached if it passed
        self.failures = collections.Counter()
        self.examples = {}  # for each kind of failure, the shortest program and its error

    def run(self, count, seed, *, seconds=float("inf"), stop_at_failure=False):
        self._count, self._end = count, time.monotonic() + seconds
        for batch in itertools.count():
            self._shrinking = None
            with contextlib.suppress(_Finished, _Failed):
                self._batch(f"{seed} {batch}")
            if self._is_done() or (stop_at_failure and self.failures):
                return self

    def _is_done(self):
        return len(self.tried) >= self._count or time.monotonic() > self._end

    def _batch(self, seed):
        settings = hypothesis.settings(
            max_examples=_BATCH,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
        )

        @hypothesis.seed(seed)
        @settings
        @hypothesis.given(programs(multiprocessors()))
        def agrees(text):
            if self._shrink(text) if self._shrinking else self._explore(text):
                raise _Failed

        agrees()

    def _failure(self, text):
        try:
            self._reached = self.check(text)
        except Exception as error:
            return kind_of(error), describe(error)
        return None, ""

    def _explore(self, text):
        if self._is_done():
            raise _Finished
        digest = hashlib.sha1(text.encode()).digest()
        if digest in self.tried:
            return False
        self.tried[digest] = ()
        kind, message = self._failure(text)
        if kind:
            self.failures[kind] += 1
        else:
            self.tried[digest] = self._reached or ()
        if not kind or kind in self.examples:
            return False
        self.examples[kind] = text, message
        if not is_emulating() and "CUDA" in message:
            self._end = 0  # After a fault, the GPU refuses everything that this process asks.
            raise _Finished
        self._shrinking, self._verdicts = kind, {text: True}
        self._shrink_end = time.monotonic() + self.shrink_seconds
        return True

    def _shrink(self, text):
        if time.monotonic() > self._shrink_end:
            raise _Finished
        if text not in self._verdicts:
            kind, message = self._failure(text)
            self._verdicts[text] = kind == self._shrinking
            if kind == self._shrinking and len(text) <= len(self.examples[kind][0]):
                self.examples[kind] = text, message
        return self._verdicts[text]

    def reached(self):
        """For each feature, how many programs reached it and passed."""
        return collections.Counter(name for names in self.tried.values() for name in names)

    def report(self):
        return "".join(_section(kind, *example) for kind, example in self.examples.items())


def _section(kind, text, message):
    """A failure, in a form that can be saved and replayed."""
    comment = "".join(f"# {line}\n" for line in message.splitlines())
    return f"# ---- {kind}\n{comment}{text}\n"
