"""Turn LLVM IR into a function that Python can call. The only module that imports llvmlite, on first use."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from service import budget
from service.settings import SETTINGS

# Importing llvmlite, with room for a cold disk.
LOAD_SECONDS = 0.1
# A kernel takes a table of addresses and counts. ctypes releases the interpreter lock while it runs.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@dataclass(frozen=True)
class Host:
    cpu: str
    features: str
    width: int  # numbers in a vector register
    vector_abi: str  # how glibc's libmvec names its functions for that register; empty off x86


@functools.cache
def _llvm() -> Any:
    budget.expect(LOAD_SECONDS)
    with budget.server_time():
        from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def _detect() -> Host | None:
    llvm = _llvm()
    try:
        llvm.check_jit_execution()
    except OSError:
        return None
    # LLVM sees the functions of the process only once an engine has been made.
    _loader().close()
    features = llvm.get_host_cpu_features()
    choices = (("avx512f", 8, "eN8"), ("avx2", 4, "dN4"), ("sse2", 2, "bN2"))
    width, abi = next(((width, abi) for feature, width, abi in choices if features.get(feature)), (2, ""))
    return Host(llvm.get_host_cpu_name(), features.flatten(), width, abi)


def host() -> Host | None:
    """None if machine code is switched off, or the system forbids executable memory."""
    return _detect() if SETTINGS.machine_code else None


def symbol(name: str) -> int | None:
    """The address of a function that the process has loaded."""
    address: int | None = _llvm().address_of_symbol(name)
    return address


def _target() -> Any:
    return _llvm().Target.from_triple(_llvm().get_process_triple())


def _loader() -> Any:
    """An engine cannot be made without a module, but then serves to load compiled code."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly("", context) as empty:
        engine = llvm.create_mcjit_compiler(empty, _target().create_target_machine(opt=0, jit=True))
        engine.remove_module(empty)
    return engine


@functools.cache
def _compiler(host: Host, optimised: bool) -> Any:
    """Shared, since its first use costs more than a kernel does. llvmlite locks around each call."""
    return _target().create_target_machine(host.cpu, host.features, opt=int(optimised), jit=True)


def function(address: int) -> Callable[[int], None]:
    return _SIGNATURE(address)


def _keep_locals_in_registers(module: Any, host: Host) -> None:
    llvm = _llvm()
    with (
        llvm.create_pipeline_tuning_options() as options,
        llvm.create_pass_builder(_compiler(host, True), options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.run(module, builder)


class Code:
    """The functions of some IR. Their memory is freed with this object."""

    def __init__(self, text: str, host: Host, optimised: bool):
        llvm = _llvm()
        # A context keeps every constant that it has seen, and an engine all its code, so neither is shared.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            if optimised:
                _keep_locals_in_registers(module, host)
            image = _compiler(host, optimised).emit_object(module)
        self._engine = _loader()
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        address: int = self._engine.get_function_address(name)
        return address
