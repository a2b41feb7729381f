"""What a diagnosis finds, and how it prints."""

import textwrap
from dataclasses import dataclass, field

from ...autograd import Node
from ...terminal import for_stdout


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. `kind` is for code to test, and `node` is where to look."""

    kind: str
    problem: str
    advice: str
    node: Node | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"


class Diagnosis(tuple[Finding, ...]):
    """The findings, causes before their symptoms. It is empty, and so false, if all is well."""

    def __str__(self) -> str:
        paragraphs = []
        for number, finding in enumerate(self, start=1):
            first = f"{number}. "
            indent = " " * len(first)
            paragraphs += [
                textwrap.fill(
                    text,
                    100,
                    initial_indent=start,
                    subsequent_indent=indent,
                    break_on_hyphens=False,
                )
                for start, text in ((first, finding.problem), (indent, f"Fix: {finding.advice}"))
            ]
        return for_stdout("\n".join(paragraphs)) or "No problems found."

    __repr__ = __str__
