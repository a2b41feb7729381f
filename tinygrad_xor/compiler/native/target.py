"""The processor that code is made for, and LLVM's work of making it."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np

_USEFUL = ("sse4.2", "avx", "avx2", "fma", "avx512vl", "avx512dq", "avx512bw", "neon")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    beside_blas: bool = False  # the code runs between NumPy's products, so it keeps to one core

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512vl" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def machine(self) -> Any:
        _initialise()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, jit=True
        )


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def host() -> Target:
    """This processor, by the features that matter. Modelling it in full only slows LLVM down."""
    triple, present = llvm.get_process_triple(), llvm.get_host_cpu_features()
    features = ",".join(f"+{name}" for name in _USEFUL if present.get(name))
    return Target(triple, "x86-64" if triple.startswith("x86_64") else "generic", features)


class MachineCode:
    """LLVM IR, compiled and loaded. It is unloaded when this object is dropped."""

    def __init__(self, source: str, target: Target, optimise: bool = False) -> None:
        # Nothing can stop LLVM, so it works in a thread that Ctrl-C leaves behind.
        worker = ThreadPoolExecutor(1)
        job = worker.submit(self._compile, source, target, optimise)
        worker.shutdown(wait=False)
        job.result()

    def _compile(self, source: str, target: Target, optimise: bool) -> None:
        machine = target.machine()
        self._context = llvm.create_context()  # its own, so that its constants go with it
        module = llvm.parse_assembly(source, self._context)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        if optimise:
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_global_dead_code_eliminate_pass()
            passes.run(module, builder)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return self._engine.get_function_address(function)

    def __del__(self) -> None:
        self.__dict__.pop("_engine", None)  # it must go before its context
