"""One check from start to verdict: of the graph's own gradient, or of a hand-derived one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..ops import Array
from ..places import quote
from .arguments import CheckedArguments, Variable
from .causes import find_cut, find_kink
from .compare import LEEWAY, RIGHT, UNSURE, WRONG, Claim, compare, signed_weights
from .formulas import gradients_in
from .hints import Evidence, basic_seeds
from .outcomes import CheckError, GradientError, Report, UndecidedError
from .replay import Fault, Replay, replay, within_domain
from .runs import Pass, Runner, flat
from .slopes import EPS

WORK = 12_000  # small ops, times the entries that may be moved one at a time


class Check:
    """A recorded call, whose gradient can be compared with finite differences."""

    def __init__(self, runner: Runner, order: int = 1) -> None:
        self.runner, self.order, self.rng = runner, order, np.random.default_rng(0)
        self.run = runner.record()
        self.centre = flat(self.run.root)
        self.what = {1: "gradient", 2: "second derivative"}.get(
            order, f"derivative of order {order}"
        )
        self.entries = self.moved = 0
        self.noise, self.eps = 0.0, self.run.tape.eps
        self.used = np.isfinite(self.centre)  # an infinity among the results is taken for a mask
        if np.isnan(self.centre).any() or (self.centre.size and not self.used.any()):
            source = "function" if order == 1 else "derivative of the order below"
            raise self.undecided(
                f"the {source} is {self.centre[~self.used][0]} at this point, so it has no slope. "
                "Choose a point inside its domain; tx.diagnose finds the op that leaves it."
            )
        if not np.array_equal(self.centre, runner.values({})):
            raise self.undecided(
                "the function gives different results for the same input. Draw random numbers "
                "with tx.rand or beforehand, and keep no count of calls."
            )

    def undecided(self, why: str, node: Any = None, argument: str | None = None) -> CheckError:
        op, marks = (None, {}) if node is None else (node.op.name, {node: "cannot be decided"})
        message = f"Cannot decide whether the {self.what} is right: {why}"
        return UndecidedError(message, op, argument, self.run.root, marks)

    def moves(self, variable: Variable) -> tuple[bool, bool]:
        """Whether any result changes with this variable, near here or far off; and their sum."""
        rng, point, centre = np.random.default_rng(1), variable.point, self.centre[self.used]
        function = within_domain(lambda at: self.runner.values({variable: at}), self.centre.size)
        size, any_moves = np.abs(np.nan_to_num(point, posinf=0, neginf=0)), False
        for reach in (0.3 * size, size + 1, 1e3 * (size + 1)):
            step = reach * signed_weights(rng, point.shape)
            for there in (function(point + side)[self.used] for side in (step, -step)):
                if np.isnan(there).any():  # outside the domain
                    continue
                any_moves |= not np.array_equal(there, centre)
                noise = 30 * self.eps * (np.abs(there).sum() + np.abs(centre).sum()) + self.noise
                if not abs(there.sum() - centre.sum()) <= noise:
                    return True, True
        return any_moves, False

    def ignored(self, variable: Variable) -> CheckError:
        fix = "Leave it out."
        if variable.is_copy:
            fix = (
                "The check moves a copy, so the function must use its own parameter, as in "
                "lambda w: loss_of(w), and not a variable from outside."
            )
        why = f"the result never changes with {variable.name}, so no check of it could fail. {fix}"
        return self.undecided(why, argument=variable.name)

    def place(self, node: Any) -> str:
        return quote(self.run.tape.places.get(node))

    def evidence(
        self, variable: Variable, seeds: dict[str, Array], claims: Array, claim: Any, **extras: Any
    ) -> Evidence:
        """Compare one variable's `claims`, a row for each seed. `claim` makes them elsewhere."""
        variables, size = self.runner.variables, len(variable.point)
        affordable = min(WORK // (self.run.tape.work + self.centre.size / 100 + 10), 400)
        is_small = sum(len(v.point) for v in variables) <= affordable
        subject = Claim(
            within_domain(lambda point: self.runner.values({variable: point}), self.centre.size),
            claim,
            variable.point,
            self.centre,
            np.array([*seeds.values()]),
            budget=size if is_small else max(int(affordable / 2 / len(variables)), 2),
            eps=self.eps,
            noise=self.noise,
            rtol=self.runner.rtol,
            **extras,
        )
        finding = compare(subject, claims, self.rng)
        self.entries, self.moved = self.entries + size, self.moved + len(finding.entries)
        return Evidence(subject, claims, finding, list(seeds), variable.shape)

    def replay(self, upstream: dict[Any, Array], rounding: dict[Any, Array]) -> Replay:
        # What is left where terms cancel is no gradient, and does not put an op to use.
        upstream = {
            node: np.where(np.abs(g) < rounding[node], 0, g) for node, g in upstream.items()
        }
        return replay(self.runner, self.run, upstream, self.rng)


class GraphCheck(Check):
    """The ops alone are the sharper test, and name a culprit. The whole shows what they cannot."""

    def judge(self) -> Report:
        seeds = basic_seeds(np.shape(self.run.root._value), self.used, units=8)
        if self.centre.size > 1:
            mixture = self.used * signed_weights(self.rng, self.centre.shape)
            seeds["a random mixture of the results"] = mixture
        last = [*seeds.values()][-1]
        rounding = self.run.rounding(last, self.rng)
        upstream = self.run.gradients(last)
        self.noise = self.run.noise(upstream)
        ops = self.replay(upstream, rounding)
        self.eps = max(self.eps, ops.eps)
        sure = [fault for fault in ops.faults if not fault.may_be_harmless]
        if sure:
            raise self._blame(sure[0])
        last_digits = (
            1e3 * EPS * max((np.abs(g).max(initial=0) for g in upstream.values()), default=0)
        )
        doubts = []
        for variable, evidence in self._whole(seeds, rounding):
            if evidence.finding.verdict == WRONG:
                error = self._explain(variable, evidence, ops)
                if error := error or self._inner_kink(variable, evidence, ops, last_digits):
                    raise error
            elif evidence.finding.verdict == UNSURE:
                doubts.append((variable, evidence))
        # Where rounding blurs the whole, right rules and an unbroken graph still prove it right.
        for variable, evidence in doubts:
            error = self._explain(variable, evidence, ops)
            if error := error or self._blur(variable, evidence, ops):
                raise error
        return Report(self.entries, self.moved, ops.checked, self.order, idle=self._idle())

    def _idle(self) -> tuple[str, ...]:
        """The arguments that no op uses. If that is all of them, nothing has been checked."""
        reached, variables = set(self.run.nodes), self.runner.variables
        unused = [v for v in variables if reached.isdisjoint(v.leaves) and self.order == 1]
        idle = [
            variable for variable in unused if len(variable.point) and not self.moves(variable)[0]
        ]
        if len(idle) == len(variables):
            raise self.ignored(idle[0])
        return tuple(variable.name for variable in idle)

    def _whole(self, seeds: dict[str, Array], rounding: Any) -> Iterator[tuple[Variable, Evidence]]:
        variables = self.runner.variables
        passes = map(self.run.gradients, seeds.values())
        gathered = [[variable.gather(gradients) for variable in variables] for gradients in passes]
        for variable, *claims in zip(variables, *gathered, strict=True):

            def claim(point: Array, seed: Array, variable: Variable = variable) -> Array:
                return variable.gather(self.runner.record({variable: point}).gradients(seed))

            extras = {"slack": variable.gather(rounding), "is_vouched_for": True}
            yield variable, self.evidence(variable, seeds, np.array(claims), claim, **extras)

    def _blame(self, fault: Fault) -> CheckError:
        node, name = fault.node, fault.node.op.name
        sources = set(Pass(node.inputs[fault.position], self.run.tape).nodes)
        names = [v.name for v in self.runner.variables if not sources.isdisjoint(v.leaves)]
        listed = ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
        operand = f" for its operand {fault.position}" * (len(node.inputs) > 1)
        verdict = f"The rule of {name}{operand} is wrong"
        if node.op.rules[fault.position] is None:
            verdict = f"The op {name} has None for a rule{operand}, which its result depends on"
        return GradientError(
            f"{verdict}. That spoils the {self.what} of {listed}.{self.place(node)}\n"
            f"{fault.evidence.worst_entry('the rule')}{fault.evidence.hint()}",
            op=name,
            argument=names[0],
            root=self.run.root,
            marks={node: "wrong rule"},
        )

    def _explain(self, variable: Variable, evidence: Evidence, ops: Replay) -> CheckError | None:
        """The error for a miss that a cut graph, or a fault which looked harmless, accounts for."""
        row, column = evidence.finding.worst()
        entry, seed = evidence.finding.entries[column], evidence.subject.seeds[row]
        found = find_cut(self.runner, self.run, variable, entry, seed)
        if found is None:
            is_wrong = evidence.finding.verdict == WRONG
            return self._blame(ops.faults[0]) if ops.faults and is_wrong else None
        cut, user = found
        owner = cut.rule_of.op.name if cut and cut.rule_of is not None else None
        if cut is None:
            cause = (
                f"its numbers leave the graph, as by .data, and come back here.{self.place(user)}"
            )
        elif owner is None:
            cause = f"the graph is cut by {cut.how}.{quote(cut.place)}"
        else:
            cause = f"the rule of {owner} cuts its own graph by {cut.how}.{quote(cut.place)}"
        marks = {user: f"takes a constant from {cut.how}" if cut else "takes a constant that moves"}
        return GradientError(
            f"The {self.what} of {variable.name} is wrong{'' if owner else ', though no rule is'}: "
            f"{cause}\n{evidence.worst_entry('autodiff')}",
            op=owner,
            argument=variable.name,
            root=self.run.root,
            marks=marks,
        )

    def _inner_kink(
        self, variable: Variable, evidence: Evidence, ops: Replay, last_digits: float
    ) -> CheckError | None:
        """The error for a miss that no rule or cut accounts for, unless rounding does."""
        found, worst = evidence.finding, evidence.finding.worst()
        entry = found.entries[worst[1]]
        node = find_kink(self.runner, self.run, variable, entry, ops.rough)
        if node is not None:
            why = (
                f"{node.op.name} is at a kink, a tie or an edge here, where the chain rule "
                f"does not hold. Move the point a little.{self.place(node)}"
            )
        elif (
            abs(found.claimed[worst] - found.measured[worst])
            < last_digits + 10 * found.tolerance[worst]
        ):
            return None
        else:
            why = (
                "a Python branch changes here, as at a kink, or rounding swamps a term. "
                "Try another point."
            )
        return self.undecided(
            f"no rule is wrong, yet {variable.name} gets a slope that finite differences do not "
            f"find. The reason: {why}\n{evidence.worst_entry('autodiff')}",
            node,
            variable.name,
        )

    def _blur(self, variable: Variable, evidence: Evidence, ops: Replay) -> CheckError | None:
        """The error for an entry that cannot be measured, unless the ops alone vouch for it."""
        found = evidence.finding
        unsure = found.verdicts != RIGHT
        has_no_slope = unsure & ((found.singular & (self.order == 1)) | ~np.isfinite(found.claimed))
        if has_no_slope.any():
            found.verdicts[~has_no_slope] = RIGHT
            entry = found.entries[found.worst()[1]]
            node = find_kink(self.runner, self.run, variable, entry, ops.rough)
            return self.undecided(
                f"the function jumps or has no finite slope in {variable.name}. Move the point a "
                f"little.{self.place(node)}\n{evidence.worst_entry('autodiff')}",
                node,
                variable.name,
            )
        if ops.unsure:
            fault = ops.unsure[0]
            return self.undecided(
                f"{fault.node.op.name} changes too little beside its own rounding, or too "
                f"roughly, for its slope to be measured. Try another point."
                f"{self.place(fault.node)}\n{fault.evidence.worst_entry('the rule')}",
                fault.node,
                variable.name,
            )
        return None


class FormulaCheck(Check):
    """Finite differences judge the formula. The graph's gradient only shows them where to look."""

    formula: Callable[[dict[Variable, Array]], dict[Variable, Array]]

    @classmethod
    def of(
        cls, fn: Any, expected: Any, arguments: CheckedArguments, runner: Runner
    ) -> FormulaCheck:
        def formula(points: dict[Variable, Array]) -> dict[Variable, Array]:
            with runner.at(points):
                result = expected(*arguments.as_given())
                return gradients_in(result, runner.variables, len(arguments.args), check.run.root)

        try:
            runner.record()
        except Exception:  # the function may be NumPy code that only runs on arrays
            runner = runner.of(lambda: fn(*arguments.as_given()))
        check = cls(runner)
        check.formula = formula
        return check

    def judge(self) -> Report:
        seeds = basic_seeds((), self.used, units=0)
        try:
            automatic = self.run.gradients(self.used * 1.0)
        except GradientError:  # the rules are not on trial
            automatic = {}
        self.noise = self.run.noise(automatic)
        wrong, unsure, on_kinks, formulas = {}, {}, [], self.formula({})
        still = {v: moves[0] for v in formulas if len(v.point) and not (moves := self.moves(v))[1]}
        reached = set(self.run.nodes)
        blind = {v for v in still if v.is_copy and (still[v] or reached.isdisjoint(v.leaves))}
        vacuous = [v for v in still if v in blind or len(still) == len(formulas)]
        for variable in (v for v in vacuous if not still[v] and reached.isdisjoint(v.leaves)):
            raise self.ignored(variable)
        for variable, claims in formulas.items():
            other = variable.gather(automatic)
            gap = np.nan_to_num(np.abs(claims - other) / (np.abs(claims) + np.abs(other)))
            suspects = [i for i in np.argsort(-gap * np.abs(claims - other))[:8] if gap[i] > LEEWAY]

            def claim(point: Array, seed: Array, variable: Variable = variable) -> Array:
                return self.formula({variable: point})[variable]

            evidence = self.evidence(variable, seeds, claims[None], claim, suspects=suspects)
            found = evidence.finding
            if found.verdict == WRONG:
                wrong[variable.name] = evidence
            elif not claims.any() and np.any(found.low != found.high):
                on_kinks.append(variable.name)
            elif found.verdict != RIGHT and not self._graph_agrees(
                gap[found.entries[found.verdicts[0] != RIGHT]]
            ):
                unsure[variable.name] = evidence
        if wrong:
            raise self._reject(wrong)
        for variable in vacuous:
            raise self.undecided(
                f"the summed result is the same for every {variable.name}, as a softmax's or a "
                "batch norm's is, so a gradient of zeros would pass. Weight the result first, as "
                "in lambda x: np.sum(f(x) * dout) with a random dout, and give the formula dout.",
                argument=variable.name,
            )
        for name in on_kinks:
            why = f"{name} is all zeros, which only a kink or a tie lets pass. Try random numbers."
            raise self.undecided(why, argument=name)
        for name, evidence in unsure.items():
            raise self.undecided(
                f"in {name}, the function jumps, or changes too little beside its own rounding. "
                "Try another point; or if it works in float32, pass rtol=1e-3.\n"
                f"{evidence.worst_entry('the formula')}",
                argument=name,
            )
        skipped = tuple(v.name for v in self.runner.variables if v not in formulas)
        return Report(self.entries, self.moved, 0, 1, skipped, tuple(v.name for v in still))

    def _graph_agrees(self, gaps: Array) -> bool:
        """Where finite differences are blurred, a gradient that passed its own check can judge."""
        try:
            return bool(np.all(gaps <= LEEWAY) and GraphCheck(self.runner).judge())
        except CheckError:
            return False

    def _reject(self, wrong: dict[str, Evidence]) -> CheckError:
        parts = [
            f"The formula for {name} is wrong.\n{found.worst_entry('the formula')}{found.hint()}"
            for name, found in wrong.items()
        ]
        drawn = set(self.run.nodes)
        marks = {
            leaf: "wrong formula"
            for variable in self.runner.variables
            for leaf in variable.leaves
            if variable.name in wrong and leaf in drawn
        }
        return GradientError("\n".join(parts), None, next(iter(wrong)), self.run.root, marks)
