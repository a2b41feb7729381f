"""A graph as the user wrote it: its nodes, their names, who uses each, and what it then held."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..autograd import Node
from ..nn import Module
from ..ops import Array
from .names import Names
from .steps import written_inputs


class Graph:
    """`root` may be a list of several, of which the newest then counts as the root."""

    def __init__(
        self, root: Any, names: Mapping[str, Any] | None = None, models: Iterable[Module] = ()
    ) -> None:
        self.roots = dict.fromkeys(root if isinstance(root, list) else [root])
        self.names = Names(list(self.roots), names, models)
        self.nodes, self.root = self.names.nodes, self.names.nodes[-1]
        self.uses: dict[Node, list[tuple[Any, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, parent in enumerate(written_inputs(node)):
                if parent is not None:
                    self.uses[parent].append((node, position))

    def value(self, node: Node) -> Array:
        """The numbers that the forward pass saw, even if an optimizer has changed them since."""
        if node.saved:
            return node.saved[0]
        for user, position in self.uses[node][:1]:
            return user.saved[position + 1]
        return node._value

    def was_always(self, node: Node, value: Array) -> bool:
        """Whether every use of `node` saw these numbers."""
        seen = [self.value(node), *(user.saved[i + 1] for user, i in self.uses[node])]
        return all(x is value or np.array_equal(x, value, equal_nan=True) for x in seen)
