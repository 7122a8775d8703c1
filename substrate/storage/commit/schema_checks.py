"""Checking fields against a schema in bounded time.

The library holds the interpreter lock while it checks, and cannot be interrupted. So a check that may be slow runs in
a helper process, which the system ends once its time is up. Most stores never start that process.
"""

import atexit
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from substrate.errors import Invalid, RateLimited, Unavailable, from_problem
from substrate.model import jsontext, schemas
from substrate.model.merge import State
from substrate.model.principals import OPERATOR
from substrate.model.records import Writer
from substrate.storage.children import Child

SECONDS = 0.25  # of processor time, for fields of up to `_BYTES`, and in proportion for larger ones
_BYTES = 256 * 2**10
# Other writes wait during a check, so one writer's slow checks get only a share of the time, after a first burst.
_SLOW_SECONDS = 0.01
_SHARE = 0.1
_BURST_SECONDS = 0.5
_paid_off_at: dict[str, float] = {}  # when each writer is back within its share, on the monotonic clock


def check(writer: Writer, entity: str, schema: Mapping[str, Any], state: State) -> float:
    """Refuse fields that the schema does not allow. Returns the seconds of processor time that the helper took."""
    size = len(state.encoded_fields)
    if not schemas.may_be_slow(schema, state.fields, size):
        schemas.check_fields(entity, schema, state.fields)
        return 0
    allowed = SECONDS * max(1, size / _BYTES)
    _check_share(writer)
    answer = _helper.ask([entity, schema, state.fields, allowed])
    _charge(writer, allowed if answer is None else answer[0])
    if answer is None:
        raise Invalid(
            f"Checking {entity} against the schema of its type takes over {allowed:.2g} s. Nothing was written. "
            "Send shorter or flatter values, or simplify the schema's patterns and references.",
            entity=entity,
        )
    seconds, problem = answer
    if problem:
        raise from_problem(problem)
    return float(seconds)


def _check_share(writer: Writer) -> None:
    if (wait := math.ceil(_paid_off_at.get(writer.id, 0) - time.monotonic() - _BURST_SECONDS / _SHARE)) > 0:
        raise RateLimited(
            f"The writes of {writer.id} have been slow to check against their schemas, which holds up other writers. "
            f"Nothing was written. Try again in {wait} s, with shorter or flatter values.",
            retry_after=wait,
        )


def _charge(writer: Writer, seconds: float) -> None:
    if seconds > _SLOW_SECONDS and writer.tier != "local" and writer.id != OPERATOR:
        _paid_off_at[writer.id] = max(_paid_off_at.get(writer.id, 0), time.monotonic()) + seconds / _SHARE


class _Helper:
    """One for all the stores of a process. A question and its answer are a line of JSON each."""

    def __init__(self) -> None:
        self.forget()
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: Child | None = None

    def ask(self, question: Any) -> Any:
        with self._lock:
            for _ in range(2):  # The helper may have been ended since the last question.
                with suppress(OSError, ValueError):
                    process = self._process = self._process or Child(serve)
                    process.questions.write(jsontext.encode(question) + b"\n")
                    process.questions.flush()
                    return jsontext.decode(process.answers.readline())
                self.stop()
        raise Unavailable(
            "The process that checks this type's schema did not answer. Nothing was written. "
            "See that the store may start processes, and try again."
        )

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.end()


def serve() -> None:
    """The helper. A fork of it does the checking, since another fork is much quicker to start than another Python."""
    # A program's ignored and blocked signals are inherited, and the time limit depends on these two.
    for number in (signal.SIGPROF, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the store has gone, end without a traceback.
    while child := os.fork():
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGPROF:
            return
        _answer(None)  # The fork ran out of time.
    for line in sys.stdin.buffer:
        _answer(_timed_check(*jsontext.decode(line)))


def _timed_check(entity: str, schema: dict[str, Any], fields: dict[str, Any], allowed: float) -> list[Any]:
    with suppress(Invalid):  # This compiles the schema, whose cost is not the writer's doing.
        schemas.check_fields(entity, schema, {})
    started = time.thread_time()
    problem = None
    signal.setitimer(signal.ITIMER_PROF, allowed)
    try:
        schemas.check_fields(entity, schema, fields)
    except Invalid as error:
        problem = error.to_problem()
    signal.setitimer(signal.ITIMER_PROF, 0)
    return [time.thread_time() - started, problem]


def _answer(answer: Any) -> None:
    sys.stdout.buffer.write(jsontext.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


_helper = _Helper()
