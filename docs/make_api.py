"""Write api.md from the docstrings: `python docs/make_api.py`. A test keeps it current."""

import inspect
from pathlib import Path

import tinygrad_xor as tx
import tinygrad_xor.sklearn
from tinygrad_xor import errors
from tinygrad_xor.habits import Habit

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

After `import tinygrad_xor as tx`. `help(name)` gives the whole description, with an example.
Arguments after a `*` go by keyword only.
The NumPy functions and array methods that work on a Tensor are [listed apart](numpy.md).
"""


def defined_in(module):
    members = vars(module).items()
    return [
        n for n, x in members if n[0] != "_" and getattr(x, "__module__", "") == module.__name__
    ]


SECTIONS = {
    "tx": (tx, tx.__all__),
    "tx.nn": (tx.nn, tx.nn.__all__),
    "tx.nn.init": (tx.nn.init, defined_in(tx.nn.init)),
    "tx.optim": (tx.optim, tx.optim.__all__),
    "tx.testing": (tx.testing, dir(tx.testing)),
    "tx.viz": (tx.viz, tx.viz.__all__),
    "tx.training": (tx.training, ["CheckpointError", "NonFiniteLoss", "accuracy"]),
    "tinygrad_xor.sklearn": (tinygrad_xor.sklearn, ["NeuralClassifier", "NeuralRegressor"]),
    "tinygrad_xor.errors": (errors, [n for n in defined_in(errors) if n[0].isupper()]),
}


def parameter(p):
    stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
    default = "" if p.default is p.empty else f"={getattr(p.default, '__name__', repr(p.default))}"
    return f"{stars}{p.name}{default}"


def spelled(parameters):
    """With a `*` before those that go by keyword only."""
    is_marked = False
    for p in parameters:
        if p.kind is p.KEYWORD_ONLY and not is_marked:
            yield "*"
        is_marked |= p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        yield parameter(p)


INTERNAL = ("forward", "extra_repr", "inputs", "saved")


def entry(name, thing):
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    parameters = [] if is_error else inspect.signature(thing).parameters.values()
    call = name if is_error else f"{name}({', '.join(spelled(parameters))})"
    summary = " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())
    members = vars(thing) if inspect.isclass(thing) and not is_error else ()
    members = [*members, *(("is_leaf", "assign") if thing is tx.Tensor else ())]
    members = [n for n in members if not isinstance(getattr(thing, n), Habit)]
    public = [f"`{n}`" for n in members if n[0] != "_" and n not in INTERNAL]
    return f"- **`{call}`** {summary}".rstrip() + f" Has {', '.join(public)}." * bool(public)


def page():
    parts = [INTRODUCTION]
    for title, (module, names) in SECTIONS.items():
        things = {name: getattr(module, name) for name in names}
        parts.append(f"## {title}\n")
        parts += [entry(name, x) for name, x in things.items() if not inspect.ismodule(x)]
        parts.append("")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
