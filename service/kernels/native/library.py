"""Where the compiled code of an operation is: in the C library, in glibc's vector library, or inside a ufunc."""

import ctypes
import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from service.formula import special
from service.formula.operations import OPERATIONS
from service.kernels.native import machine

# Rows of the operation table that C's function of the same name matches within a few ulp. SciPy's erfc does not.
C_FUNCTIONS = frozenset(
    {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
    | {"exp", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "hypot", "erf"}
)
# NumPy changes this name whenever it changes what the capsule holds.
_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class UnsupportedError(Exception):
    """Something has no machine code, so the work stays with numexpr."""


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_size_t),
        ("context", ctypes.c_size_t),
        ("auxiliary", ctypes.c_size_t),
        ("needs_interpreter", ctypes.c_bool),
    )


class InnerLoop(NamedTuple):
    """A ufunc's loop over floats, called as `function(context, arrays, lengths, strides, auxiliary)`."""

    function: int
    context: int
    auxiliary: int
    owner: object  # of the memory at those addresses


def inner_loop(ufunc: Any) -> InnerLoop:
    """Through the interface that NumPy offers to compilers; see the docstring of `ufunc._get_strided_loop`."""
    try:
        _, capsule = ufunc._resolve_dtypes_and_context((np.dtype(float),) * ufunc.nargs)
        ufunc._get_strided_loop(capsule)
        found = _CallInfo.from_address(_capsule_pointer(capsule, _CAPSULE_NAME))
    except (AttributeError, TypeError, ValueError):
        raise UnsupportedError from None
    if found.needs_interpreter:
        raise UnsupportedError
    return InnerLoop(found.function, found.context, found.auxiliary, capsule)


def ufunc_of(op: str) -> Any:
    row = OPERATIONS[op]
    return getattr(special.load_scipy(), row.scipy) if row.scipy else row.numpy


@functools.cache
def _libmvec() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libmvec.so.1") if sys.platform == "linux" else None
    except OSError:
        return None


@functools.cache
def c_function(op: str, arguments: int, vector_abi: str | None) -> int | None:
    """The address of `op` for one number or, given an ABI, for a vector; None if the system has none."""
    if op not in C_FUNCTIONS:
        return None
    if vector_abi is None:
        return machine.symbol(op)
    function = getattr(_libmvec(), f"_ZGV{vector_abi}{'v' * arguments}_{op}", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
