"""All signal handling: SIGINT and SIGTERM become a KeyboardInterrupt that cannot be lost.

Python raises KeyboardInterrupt at an arbitrary instruction. A finalizer swallows it, and compiled code may convert it
to another exception, which would be recorded as a failed fit. So each signal is also recorded, and KeyboardInterrupt is
raised again at checkpoints (`raise_if_interrupted`) and at the end of the `trap_signals` block.

The first signal is deferred while uninterruptible code runs. A second signal is never deferred.

- An interrupted import can crash the process or leave a notebook's modules half initialized. The signal takes effect
  as soon as the outermost import returns.
- An interrupted SQLAlchemy call can leave SQLite locked. The signal takes effect at the next checkpoint, because a
  transaction spans several calls.
"""

import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_IMPORT_MODULE, _DATABASE_MODULE = "importlib._bootstrap", "sqlalchemy"
_received_signals: ContextVar[list[int] | None] = ContextVar("received_signals", default=None)


def raise_if_interrupted() -> None:
    """A checkpoint. Call it before long work, before a persistent change, and before using a model's output."""
    if _received_signals.get():
        raise KeyboardInterrupt from None


@contextmanager
def trap_signals(signal_numbers: Iterable[int], received_signals: list[int]) -> Iterator[None]:
    """Append each signal to `received_signals`. After one, the block always exits with KeyboardInterrupt."""

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        frames = _list_uninterruptible_frames(frame)[enclosing_frame_count:]
        if len(received_signals) > 1 or not frames:
            raise KeyboardInterrupt
        if _is_in_module(frames[0], _IMPORT_MODULE):
            _interrupt_on_return(frames[0])

    def report_unraisable(event: sys.UnraisableHookArgs) -> None:
        if not received_signals:  # otherwise it is a KeyboardInterrupt that a finalizer swallowed
            previous_hook(event)

    # The caller may itself be a module that is being imported, and that import must not defer signals.
    enclosing_frame_count = len(_list_uninterruptible_frames(sys._getframe()))
    token = _received_signals.set(received_signals)
    previous_hook, sys.unraisablehook = sys.unraisablehook, report_unraisable
    try:
        with override_signal_handlers(signal_numbers, handle_signal):
            yield
    finally:
        sys.unraisablehook = previous_hook
        _received_signals.reset(token)
        if received_signals:
            raise KeyboardInterrupt from None


@contextmanager
def trap_keyboard_interrupt() -> Iterator[None]:
    """`trap_signals` for SIGINT. If a handler is installed already, as by the CLI, only end with a checkpoint."""
    if _is_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with trap_signals([signal.SIGINT], []):
            yield
    else:
        try:
            yield
        finally:
            raise_if_interrupted()


@contextmanager
def override_signal_handlers(signal_numbers: Iterable[int], handler: signal._HANDLER) -> Iterator[None]:
    """Install `handler`, and restore the previous handlers on exit, even if the block installed others."""
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers if _is_main_thread()}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _list_uninterruptible_frames(frame: FrameType | None) -> list[FrameType]:
    """The importlib and SQLAlchemy frames in the stack of `frame`, outermost first."""
    stack = [caller for caller, _ in traceback.walk_stack(frame)]
    return [caller for caller in reversed(stack) if _is_in_module(caller, _IMPORT_MODULE, _DATABASE_MODULE)]


def _is_in_module(frame: FrameType, *module_names: str) -> bool:
    return any(name in str(frame.f_globals.get("__name__")) for name in module_names)


def _interrupt_on_return(target_frame: FrameType) -> None:
    """Raise KeyboardInterrupt when `target_frame` returns or unwinds. Python removes a profile function that raises."""

    def check_event(frame: FrameType, event: str, argument: object) -> None:
        if frame is target_frame and event == "return":
            raise KeyboardInterrupt

    sys.setprofile(check_event)


def _is_main_thread() -> bool:
    """Only the main thread runs signal handlers, or may install them."""
    return threading.current_thread() is threading.main_thread()
