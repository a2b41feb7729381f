"""A model's layers of neurons, read off the graph of one run, so that any `forward` will do."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value
from ..autograd.mode import using
from ..autograd.node import ancestors
from ..derivation.terms import Term, bare
from ..derivation.translation import Translation
from ..errors import Error, ShapeError, UnsupportedError
from ..inspection.graph import Graph
from ..inspection.layers import by_units, weight_position
from ..inspection.names import running
from ..inspection.neurons import Neuron, find_layers
from ..inspection.steps import op_name
from ..nn import Module
from ..nn.journal import evaluating
from ..numpy_api.convert import to_array
from ..ops.arithmetic import add
from ..trees import flatten


@dataclass
class Column:
    output: np.ndarray
    weight: Any = None  # (out, in); None for the inputs
    bias: Any = None
    activations: list[str] = field(default_factory=list)
    shows_output: bool = False


def read_layers(model: Any, at: Any) -> list[Column]:
    is_scalar = any(isinstance(x, Value) for x in model.parameters())
    layers = _scalar_layers(model, at) if is_scalar else _matrix_layers(model, at)
    for layer in layers:
        layer.shows_output = at is not None
    return layers


def _scalar_layers(model: Any, at: Any) -> list[Column]:
    inputs, graph = _run_on_values(model, at)
    layers, terms = [Column(np.array([x.data for x in inputs]))], Translation(graph).terms
    for neurons in find_layers(graph, data=inputs):
        if any(set(neuron.inputs) != set(inputs) for neuron in neurons):
            raise _refusal(model, "a neuron does not take just the whole layer before it")
        layers.append(_column(neurons, inputs, terms))
        inputs = [neuron.output for neuron in neurons]
    if len(layers) == 1:
        raise _refusal(model, "it holds no weighted sum of its inputs")
    return layers


def _column(neurons: list[Neuron], inputs: list[Value], terms: dict[Node, Term]) -> Column:
    bend = bare(terms[neurons[0].output])  # in which a sigmoid that is spelled out is one op
    weights = [dict(zip(neuron.inputs, neuron.weights, strict=True)) for neuron in neurons]
    has_bias = any(neuron.biases for neuron in neurons)
    return Column(
        np.array([neuron.output.data for neuron in neurons]),
        np.array([[row[x].data for x in inputs] for row in weights]),
        np.array([sum(b.data for b in neuron.biases) for neuron in neurons]) if has_bias else None,
        [op_name(x) for x in ([bend] if bend.op and bend.op.letter else neurons[0].activation)],
    )


def _run_on_values(model: Any, at: Any) -> tuple[list[Value], Graph]:
    """Without `at`, try more inputs than it can use, and failing that each count in turn."""
    weights = list(model.parameters())
    lengths = [len(weights), *range(1, min(len(weights), 1024))]
    for row in map(np.zeros, lengths) if at is None else [to_array(at).ravel()]:
        inputs = [Value(x) for x in row]
        try:
            with evaluating(), using(grad=True):
                results = flatten(model(inputs))[0]
        except AssertionError, IndexError, ValueError:
            if at is not None:
                raise
            continue
        if not all(isinstance(x, Value) for x in results):
            raise _refusal(model, "it does not return Values")
        graph = Graph(results)
        used = [x for x in inputs if graph.uses[x]]
        if at is not None and (len(used) < len(row) or not set(weights) <= set(graph.nodes)):
            raise ShapeError(f"at= has {len(row)} numbers, which is not one for each input.")
        return used, graph
    raise _refusal(model, "it does not run on one list of Values")


def _matrix_layers(model: Module, at: Any) -> list[Column]:
    x, y = _run(model, at)
    layers = [Column(x._value[0])]
    since_weights: set[Node] = {x}  # what the current layer has worked out
    from_x: set[Node] = {x}
    for node in reversed(ancestors(y)):
        read = from_x.intersection(node.inputs)
        if not read:
            continue
        if not read <= since_weights:
            raise _refusal(model, "a connection skips a layer")
        from_x.add(node)
        layer = layers[-1]
        position = weight_position(node.op, [arg not in read for arg in node.inputs])
        if position == 1 and read == {node.inputs[0]} and node.saved[2].ndim == 2:
            weight = by_units(node.op, 1, node.saved[2])
            layers.append(Column(node._value.ravel(), weight, *node.saved[3:]))
            since_weights = set()
        elif node._value.size != layer.output.size:
            raise _refusal(model, f"{op_name(node)} changes the number of neurons")
        else:
            layer.output = node._value.ravel()
            is_plain = layer.weight is not None and layer.bias is None and not layer.activations
            if node.op is add and is_plain and node.inputs[1] not in read:
                layer.bias = np.broadcast_to(node.saved[2], node._value.shape).ravel()
            elif (name := _step_name(node, model)) not in layer.activations[-1:]:
                layer.activations.append(name)
        since_weights.add(node)
    if len(layers) == 1:
        raise _refusal(model, "it multiplies its input by no matrix")
    return layers


def _run(model: Module, at: Any) -> tuple[Tensor, Tensor]:
    matrices = [p for p in model.parameters() if np.ndim(p._value) == 2]
    if not matrices:
        raise _refusal(model, "it has no weight matrix")
    # Weights are (out, in) in a Linear layer, and (in, out) in `x @ W`.
    rows = [np.zeros(n) for n in matrices[0].shape[::-1]] if at is None else [to_array(at)]
    if rows[0].size not in rows[0].shape[-1:] and rows[0].ndim:
        raise ShapeError(f"at= takes one input, not an array of shape {rows[0].shape}.")
    for row in rows:
        x = Tensor(row.reshape(1, -1), requires_grad=True, dtype=matrices[0].dtype)
        try:
            with evaluating(), using(grad=True):
                y = model(x)
        except (Error, TypeError) as error:
            if at is not None:
                raise
            failure = error
        else:
            if not isinstance(y, Tensor):
                raise _refusal(model, f"it returns a {type(y).__name__}")
            return x, y
    raise _refusal(model, "it does not run on one row of numbers") from failure


def _step_name(node: Node, model: Module) -> str:
    module = [model, *(module for module, _ in running(node.scope))][-1]
    is_simple = len(module.modules()) == 1 and module is not model
    return type(module).__name__ if is_simple else op_name(node)


def _refusal(model: Module, reason: str) -> Error:
    return UnsupportedError(
        f"{type(model).__name__} cannot be drawn as layers of neurons: {reason}. "
        "Draw its graph instead, with tx.draw(model(x))."
    )
