"""What all optimizers share: parameter groups, state, and running an update rule."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value, no_grad
from ..autograd.mode import current, is_tracing
from ..autograd.tensor import wrap
from ..errors import ArgumentError, GraphError, UnsupportedError
from ..functional.state import clear_grad, has_grad, load_state, snapshot
from ..habits import minding_keywords
from ..numpy_api.table import roomy
from ..ops import Array
from ..ops.op import quiet
from .hot import WhenHot

_BELOW_ONE = ("betas", "alpha")
# PyTorch's settings that change no number.
_IMMATERIAL = ("capturable", "differentiable", "foreach", "fused", "initial_lr", "param_names")
_LEAST_EPS = 1e-12  # beside which the root of a subnormal float32 is lost in rounding


def checked_setting(name: str, value: Any) -> Any:
    if isinstance(value, bool | np.bool_) and name in ("nesterov", "centered"):
        return bool(value)
    parts = list(value) if name == "betas" and np.iterable(value) else [value]
    limit = 1 if name in _BELOW_ONE else np.inf
    if len(parts) != 1 + (name == "betas") or not all(
        isinstance(part, numbers.Real) and 0 <= float(part) < limit for part in parts
    ):
        what = "two numbers" if name == "betas" else "a number"
        raise ArgumentError(
            f"{name} must be {what} from 0 up to but not including {limit}, not {value!r}."
        )
    return tuple(map(float, parts)) if name == "betas" else float(value)


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Node):
        return [params]
    if not isinstance(params, Iterable):
        raise UnsupportedError(
            f"Give a list of parameters, such as model.parameters(), not a {type(params).__name__}."
        )
    return list(params)


def distinct_leaves(params: Any) -> list[Any]:
    """Each parameter once, in order."""
    leaves = list({id(leaf): leaf for leaf in _listed(params)}.values())
    for leaf in leaves:
        if not isinstance(leaf, Node):
            raise UnsupportedError(
                f"Parameters are Tensors or Values, not {type(leaf).__name__}. "
                "Pass model.parameters()."
            )
        if leaf.requires_grad and leaf.inputs:
            raise GraphError(
                f"A result of {leaf.op} gets no gradient to train by. "
                "Make it a leaf: tx.nn.Parameter(...)."
            )
    return leaves


class Group(MutableMapping[str, Any]):
    """Parameters that share settings. The rate is a Tensor, so that compiled code follows it."""

    def __init__(self, params: list[Any], settings: Mapping[str, Any]) -> None:
        self.params = params
        self.rate = Tensor(self.checked("lr", settings["lr"]))
        self.settings = {k: checked_setting(k, v) for k, v in settings.items() if k != "lr"}

    def checked(self, name: str, value: Any) -> Any:
        """A setting. The rate may be a list, with one for each member of an Ensemble."""
        if name != "lr" or np.ndim(value) != 1:
            return checked_setting(name, value)
        if odd := [np.shape(p) for p in self.params if np.shape(p)[:1] != (len(value),)]:
            raise ArgumentError(
                f"lr must be a number, or one for each member of an Ensemble. There are "
                f"{len(value)} rates, but a parameter has shape {odd[0]}."
            )
        return [checked_setting(name, rate) for rate in np.asarray(value).tolist()]

    def __getitem__(self, name: str) -> Any:
        if name == "lr":
            return self.rate.detach() if is_tracing() else self.rate.tolist()
        return self.params if name == "params" else self.settings[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr" and isinstance(value, Tensor) and is_tracing():
            self.rate.assign(value)
        elif name == "lr":
            rate = self.checked(name, value.tolist() if isinstance(value, Tensor) else value)
            if np.ndim(rate) > self.rate.ndim:
                self.rate = Tensor(rate)
            self.rate.assign(rate)
        elif name in self.settings:
            self.settings[name] = checked_setting(name, value)
        else:
            raise ArgumentError(f"{name!r} cannot be set. Choose from {['lr', *self.settings]}.")

    def __delitem__(self, name: str) -> None:
        raise UnsupportedError(f"A group cannot do without {name!r}.")

    def __iter__(self) -> Iterator[str]:
        return iter(("params", "lr", *self.settings))

    def __len__(self) -> int:
        return len(self.settings) + 2

    def __repr__(self) -> str:
        settings = "".join(f", {name}={self[name]}" for name in ("lr", *self.settings))
        return f"Group({len(self.params)} params{settings})"


class Optimizer:
    """Runs `update` on each parameter that has a gradient.

    `params` is a list of Tensors or Values, or a list of dicts, each with its own "params" and
    any settings that differ from the defaults.
    """

    decouples_weight_decay = False

    def __init__(self, params: Any, **defaults: Any) -> None:
        params = _listed(params)
        specs = params if params and isinstance(params[0], Mapping) else [{"params": params}]
        self.param_groups = [self._group(spec, defaults) for spec in specs]
        leaves = self.parameters()
        if not leaves:
            raise ArgumentError("The optimizer got no parameters. Pass model.parameters().")
        if len(set(map(id, leaves))) < len(leaves):
            raise ArgumentError(
                "A parameter is in two groups, whose settings may differ. Put it in one."
            )
        self.state = self._fresh_state()
        self._hot = WhenHot()

    def _fresh_state(self) -> dict[Any, dict[str, Tensor]]:
        states = {}
        for group in self.param_groups:
            for leaf in group.params:
                starts = self.initial_state(roomy(np.zeros_like(leaf._value)), group.settings)
                states[leaf] = {name: Tensor(start) for name, start in starts.items()}
        return states

    def _group(self, spec: Mapping[str, Any], defaults: dict[str, Any]) -> Group:
        own = {name: value for name, value in spec.items() if name != "params"}
        if "params" not in spec or not own.keys() <= defaults.keys():
            raise ArgumentError(
                f"A group holds 'params' and any of {list(defaults)}, not {list(spec)}."
            )
        return Group(distinct_leaves(spec["params"]), defaults | own)

    def initial_state(self, zeros: np.ndarray, settings: dict[str, Any]) -> dict[str, Array]:
        """What the rule remembers for one parameter, before the first step."""
        return {}

    def update(
        self, p: Array, g: Array, state: dict[str, Array], lr: Array, **settings: Any
    ) -> Array:
        """The rule, in plain NumPy: return the new parameter, and put the new state in `state`."""
        raise NotImplementedError

    def parameters(self) -> list[Any]:
        return [leaf for group in self.param_groups for leaf in group.params]

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Assigning it sets the rate of every group."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: Any) -> None:
        for group in self.param_groups:
            group["lr"] = value

    @minding_keywords
    def zero_grad(self) -> None:
        for group in self.param_groups:
            for leaf in group.params:
                clear_grad(leaf)

    def step(self) -> None:
        """Move every parameter that has a gradient, and leave `.grad` as it is."""
        watcher = current().watcher
        if watcher is None:
            self._hot.run(self._update_all, self.state, self._is_plain)
        elif self._is_plain() and all(
            g.settings.get("eps", 1) >= _LEAST_EPS for g in self.param_groups
        ):
            watcher.update(self._update_all)
        else:
            self._update_all()

    def _is_plain(self) -> bool:
        """Whether this is a built-in rule, on Tensors whose dtype has native code."""
        is_built_in = type(self).__module__.startswith(f"{__package__}.") and "update" not in vars(
            self
        )
        dtypes = {getattr(leaf, "dtype", np.dtype(object)).name for leaf in self.state}
        return is_built_in and dtypes <= {"float32", "float64"}

    @quiet
    def _update_all(self) -> None:
        update = self._update_tensors if is_tracing() else self._update_arrays
        for group in self.param_groups:
            for leaf in group.params:
                if has_grad(leaf):
                    update(leaf, group)

    def _update_tensors(self, leaf: Any, group: Group) -> None:
        live = self.state[leaf]
        state = dict(live)
        with no_grad():
            p, g = (
                (leaf.data, leaf.grad) if isinstance(leaf, Value) else map(roomy, (leaf, leaf.grad))
            )
            moved = self.update(p, g, state, _per_member(group.rate, p), **group.settings)
            if isinstance(leaf, Value):
                leaf.data = moved
            else:
                leaf.assign(moved)
            for name in (name for name, tensor in live.items() if state[name] is not tensor):
                live[name].assign(state[name])

    def _update_arrays(self, leaf: Any, group: Group) -> None:
        live = self.state[leaf]
        state = {name: _raw(tensor) for name, tensor in live.items()}
        if isinstance(leaf, Value):
            p, g = leaf._value, leaf.grad
        else:
            p, g = roomy(leaf._value), roomy(leaf.grad._value)
        moved = self.update(p, g, state, _per_member(_raw(group.rate), p), **group.settings)
        for name, tensor in live.items():
            tensor._take(wrap(np.asarray(state[name], tensor.dtype)))
        if isinstance(leaf, Value):
            leaf.data = float(moved)
        else:
            leaf._take(wrap(np.asarray(moved, leaf.dtype)))

    def named_state(self) -> dict[str, Tensor]:
        """The live state of each parameter, as "0.exp_avg" and so on."""
        return _by_name(enumerate(self.state[leaf] for leaf in self.parameters()))

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and settings, laid out as in PyTorch."""
        leaves = self.parameters()
        positions = iter(range(len(leaves)))
        return {
            "state": {i: snapshot(self.state[leaf]) for i, leaf in enumerate(leaves)},
            "param_groups": [
                {**group, "params": [next(positions) for _ in group.params]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Take all of `saved` or, if any of it does not fit, none of it."""
        if not isinstance(saved, Mapping) or not {"state", "param_groups"} <= saved.keys():
            raise ArgumentError("This is not an optimizer's state. Pass what state_dict() gave.")
        sizes = [len(group["params"]) for group in saved["param_groups"]]
        if sizes != [len(group.params) for group in self.param_groups]:
            raise ArgumentError(
                f"The state is for groups of {sizes} parameters, unlike {self.param_groups}."
            )
        pairs = zip(self.param_groups, saved["param_groups"], strict=True)
        settings = [self._saved_settings(group, given) for group, given in pairs]
        # PyTorch leaves out what a parameter has not needed yet.
        fresh = _by_name(enumerate(self._fresh_state().values()))
        load_state(self.named_state(), fresh | _by_name(saved["state"].items()))
        for group, values in zip(self.param_groups, settings, strict=True):
            group.update(values)

    def _saved_settings(self, group: Group, given: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in group if name not in given]:
            raise ArgumentError(
                f"The state lacks {missing}. Was it saved from a {type(self).__name__}?"
            )
        for name, value in given.items():
            if (
                name not in group
                and name not in _IMMATERIAL
                and value != self._implied(name, given)
            ):
                raise ArgumentError(
                    f"The state has {name}={value!r}, which {type(self).__name__} would ignore. "
                    "Load it into the same kind of optimizer, or remove that setting to go without."
                )
        return {name: group.checked(name, given[name]) for name in group if name != "params"}

    def _implied(self, name: str, given: Mapping[str, Any]) -> Any:
        """The value that another of PyTorch's settings has in this rule."""
        if name == "decoupled_weight_decay":
            return self.decouples_weight_decay if given["weight_decay"] else given[name]
        return 0


def _by_name(states: Iterable[tuple[Any, Mapping[str, Any]]]) -> dict[str, Any]:
    return {f"{i}.{name}": x for i, state in states for name, x in state.items()}


def _raw(tensor: Tensor) -> Array:
    """Rates and counts become Python floats, which are much quicker."""
    array = tensor._value
    return array if array.ndim or array.dtype != float else float(array)


def _per_member(rate: Array, p: Array) -> Array:
    """The rates of an Ensemble's members, along the first axis of its parameter `p`."""
    return rate if type(rate) is float or not rate.ndim else rate.reshape(-1, *[1] * (p.ndim - 1))


def like(p: Array, scalar: Array) -> Array:
    """A float64 rate or count, made fit to multiply `p` without changing its dtype."""
    is_array = isinstance(scalar, Tensor) or (type(scalar) is np.ndarray and scalar.ndim)
    return scalar.astype(p.dtype) if is_array else float(scalar)
