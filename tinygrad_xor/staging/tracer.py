"""A recorder for users' code, which may do what no program could, and may catch our refusal."""

from collections.abc import Callable
from typing import Any, NoReturn

from ..autograd import Tensor, Value
from ..autograd.mode import current, using
from ..autograd.tensor import apply, as_tensor
from ..calls import next_order
from ..errors import CompileError
from ..ops import Op, Rule
from ..ops.indexing import getitem
from ..ops.op import Primitive, quiet
from ..ops.outputs import SeveralOutputs
from ..places import Place, quote, users_place
from .recorder import Recorder
from .scalars import StandIn, as_python_counts, as_traced_float, mark


def refusal(cause: str, fix: str, place: Place | None) -> CompileError:
    return CompileError(f"Cannot compile: {cause}.{quote(place)}\n{fix}")


class Tracer(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.start = next_order()  # older Tensors are from outside
        self.arrays: set[Tensor] = set()  # results that would be arrays, but for the tracing
        self.has_values = False
        self.adopted: dict[Value, Any] = {}  # the outside Values whose numbers are state
        self._stand_ins: dict[Value, tuple[Any, Tensor]] = {}  # with the `data` that each is for
        self.error: CompileError | None = None
        self.in_users_rule = False
        self._failure: CompileError | None = None  # an error, unless the function ends by it

    @quiet
    def run(self, function: Callable[[], Any]) -> Any:
        """`function()`, recorded. A refusal counts even if the function has caught it."""
        try:
            with using(watcher=self):
                result = function()
        except Exception as error:
            if self.error is None or self.error is error:
                raise
        if refused := self.error or self._failure:
            raise refused
        return result

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        operands = as_python_counts(op, operands) if self.has_values else operands
        if any([issubclass(type(x), Value) for x in operands]):  # noqa: C419 (quicker to trace)
            tensors = tuple(as_tensor(x) if isinstance(x, Value) else x for x in operands)
            result = apply(op, tensors, settings)
        else:
            result = self._apply(run, op, operands, settings)
        if self.has_values:
            mark(result, operands)
        return result

    def as_tensor(self, value: Value) -> Tensor:
        data, stand_in = self._stand_ins.get(value, (None, None))
        if stand_in is None or data is not value.data:
            self.has_values, stand_in = True, self._stand_in(value)
            self._stand_ins[value] = value.data, stand_in
        return stand_in

    def _stand_in(self, value: Value) -> Tensor:
        def receive(gradient: Tensor) -> None:
            if value.order < self.start and value not in self.adopted:
                cause = "it sends a gradient into a Value that was worked out beforehand"
                self.refuse(cause, "Work it out inside the function, or use its .data.")
            value.grad = as_traced_float(value.grad + gradient)  # type: ignore[assignment]

        data: Any = value.data
        return StandIn(data.astype(float) if isinstance(data, Tensor) else data, receive)

    def as_float(self, tensor: Tensor) -> Tensor:
        self.has_values = True
        return as_traced_float(tensor.astype(float))

    def as_value(self, tensor: Tensor) -> Tensor:
        self.has_values, value = True, tensor.astype(float)
        mark(value, [Value])
        return value

    def _apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        try:
            return super().apply(run, op, operands, settings)
        except SeveralOutputs:
            raise
        except Exception:
            if (
                op.may_refuse
                and not self.in_users_rule
                and (op is not getitem or len(operands) > 1)
            ):
                cause = f"it catches an error from {op.name}, which other numbers would not raise"
                self._failure = refusal(cause, "Catch it outside the function.", users_place())
            raise

    def pull(self, node: Any, rule: Rule, g: Any, values: list[Any]) -> Any:
        if not isinstance(node.op, Primitive):
            return super().pull(node, rule, g, values)
        self.in_users_rule = True
        part = self.attempt(lambda: rule(g, *values, **node.settings))
        self.in_users_rule = False
        if part is not None:
            return part
        # The rule needs real arrays, so the program will call it as it is.
        rules = () if current().grad else (None,) * (1 + len(values))  # it has no derivative
        return Primitive(f"{node.op.name}_rule", rule, rules)(g, *values, **node.settings)

    def refuse(
        self, cause: str, fix: str, place: Place | None = None, is_final: bool = False
    ) -> NoReturn:
        raise self.keep(refusal(cause, fix, place or users_place()), is_final)

    def keep(self, error: CompileError, is_final: bool = False) -> CompileError:
        if is_final or not self.in_users_rule:
            self.error = self.error or error
        return error
