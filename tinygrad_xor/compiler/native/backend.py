"""The native back end: from a program to machine code, and running that code."""

import collections
import ctypes
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import CompileError
from ...ops.op import Primitive, quiet
from ...staging.program import Program, Var
from ...text import counted
from ..launch import aligned_empty
from ..numpy_backend import Binding, NumPyBackend
from . import rounding, threads
from .kernels import Loop, Product, Repeat
from .lowering import lower
from .memory import place_scratch
from .module import Assembly, Links
from .schedule import Scheduler
from .target import MachineCode, Target
from .views import View

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
_CALLOUT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_int64)
_BYTE = np.dtype(np.uint8)

# Programs that differ only in their data, such as a weight decay, have the same code.
_machine_code = functools.lru_cache(maxsize=32)(MachineCode)


class Plan:
    """All that can be worked out from a program alone, and shared by the functions that have it."""

    def __init__(self, program: Program, binding: Binding, target: Target) -> None:
        if target.is_x86:  # others take subnormals in their stride
            program = rounding.with_fading_means(program, binding)
        schedule = Scheduler(lower(rounding.with_checks(program)), binding, target)
        self.kernels, self.count = list(schedule.run.all_kernels()), schedule.count
        self.scratch_size = place_scratch(schedule.run)
        self.constants = aligned_empty((len(schedule.constants),), _BYTE)
        self.constants[:] = np.frombuffer(schedule.constants, _BYTE)
        self.module = Assembly(schedule.run, self.count, target)
        self.callouts = self.module.callouts


@dataclass(frozen=True)
class _Keyed:
    """A program that compares by what it does."""

    signature: Any
    program: Program = field(compare=False)


@functools.lru_cache(maxsize=32)
def _shared_plan(keyed: _Keyed, binding: Binding, target: Target) -> Plan:
    return Plan(keyed.program, binding, target)


def _plan(program: Program, binding: Binding, target: Target) -> Plan:
    """Plans are kept, unless they hold the user's own functions or a great deal of data."""
    steps = list(program.all_steps())
    data = sum(
        var.constant.nbytes for step in steps for var in step.reads if var.constant is not None
    )
    if data > 1 << 20 or any(isinstance(step.op, Primitive) for step in steps):
        return Plan(program, binding, target)
    return _shared_plan(_Keyed(program.signature(), program), binding, target)


class NativeBackend(NumPyBackend):
    """Any step that the native code declines, having changed nothing, falls to the NumPy code."""

    def __init__(self, program: Program, binding: Binding, target: Target) -> None:
        super().__init__(program, binding)
        self.plan = plan = _plan(program, binding, target)
        self.handed_back = 0
        self._code = _machine_code(plan.module.source, target, plan.module.has_tiny)
        self._run = _RUN(self._code.address("run"))
        self._links = np.zeros(len(Links) + plan.module.depth, np.uintp)
        self._pool = None
        if plan.callouts:
            self._callouts = _Callouts(plan)
            self._callback = _CALLOUT(self._callouts.run)
            self._links[Links.CALLOUT] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        if plan.module.is_parallel:
            self._pool = pool = threads.pool()
            self._links[[Links.SPREAD, Links.POOL]] = pool.spread, pool.address
        self.extras = plan.constants, aligned_empty((plan.scratch_size,), _BYTE), self._links

    def run(self, arrays: tuple[np.ndarray, ...], start: int, stop: int) -> None:
        while start < stop:
            if self._pool is None:
                start = self._run(arrays + self.extras, start, stop)
            else:
                with self._pool:
                    start = self._run(arrays + self.extras, start, stop)
            if start < stop:
                if self.plan.callouts and self._callouts.interrupts:
                    raise self._callouts.interrupts.pop()
                self.handed_back += 1
                super().run(arrays, start, start + 1)
                start += 1

    def report(self) -> list[str]:
        plan = self.plan
        loops, products = (
            sum(isinstance(k, kind) for k in plan.kernels) for kind in (Loop, Product)
        )
        kernels = f"{loops} loops and {products} matrix products"
        lines = [f"{len(list(self.program.all_steps()))} ops became native code: {kernels}."]
        scans = sum(isinstance(kernel, Repeat) for kernel in plan.kernels)
        lines += [f"Some repeat, in {counted(scans, 'native scan')}."] * bool(scans)
        lines += ["Large ones are spread over the cores."] * plan.module.is_parallel
        names = collections.Counter(callout.instruction.op.name for callout in plan.callouts)
        if names:
            lines.append(
                f"It calls NumPy for: {', '.join(f'{name} ({n})' for name, n in names.items())}."
            )
        else:
            lines.append("Nothing is left to NumPy.")
        if self.handed_back:
            lines.append(
                f"NumPy took over {self.handed_back} step(s) with extreme or refused values."
            )
        return lines


class _Callouts:
    """Runs the instructions that native code leaves to NumPy, on views of its buffers."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.interrupts: list[BaseException] = []

    def _array(self, view: View, arrays: tuple[np.ndarray, ...]) -> np.ndarray:
        plan, buffer, size = self._plan, view.buffer, view.dtype.itemsize
        if not view.size:
            return np.empty(view.shape, view.dtype)
        position = plan.count + 1 if buffer.root.array is None else buffer.root.array
        start = buffer.root.offset + buffer.start + view.offset * size
        start += sum(int(arrays[-1][Links.TURNS + depth]) * step for depth, step in buffer.moves)
        return np.ndarray(
            view.shape, view.dtype, arrays[position], start, [s * size for s in view.strides]
        )

    def run(self, arrays: tuple[np.ndarray, ...], position: int) -> int:
        try:
            self._compute(self._plan.callouts[position], arrays)
        except Exception:  # the NumPy back end will meet it again, and raise it
            return 1
        except BaseException as interrupt:  # it cannot pass through native code
            self.interrupts.append(interrupt)
            return 1
        return 0

    @quiet
    def _compute(self, callout: Any, arrays: tuple[np.ndarray, ...]) -> None:
        instruction, out = callout.instruction, self._array(callout.out, arrays)
        args = [
            self._array(callout.args[x], arrays) if isinstance(x, Var) else x
            for x in instruction.args
        ]
        op = instruction.op
        forward = op.on_copies if isinstance(op, Primitive) else op.forward
        result = np.asarray(forward(*args, **instruction.settings))
        if result.shape != out.shape or result.dtype != out.dtype:
            raise CompileError("The result differs in shape or dtype from the traced one.")
        out[...] = result
