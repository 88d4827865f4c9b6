"""Numba's decorators with the models' options. Division by zero gives infinity, as in NumPy."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract"}}


def compile_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache the machine code if Numba finds a writable directory.

    Code in a saved model's zip is not cached: Numba would create another directory in the user's home for every model,
    and fail during a forecast if that home is read-only.
    """
    if Path(function.__code__.co_filename).is_file():
        with suppress(RuntimeError):
            return cast(Function, njit(cache=True, **_OPTIONS)(function))
    return cast(Function, njit(**_OPTIONS)(function))


def compile_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code may call."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def compile_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_internal`, but the compiler may reassociate sums, which allows SIMD instructions."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS | {"fastmath": {"contract", "reassoc"}})(function))
