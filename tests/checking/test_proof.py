"""A seeded sample of the proof. `tests/benchmarks/checkers.py` runs all of it."""

from collections import Counter

import pytest

from tests.checking import cases


@pytest.mark.parametrize("turn", range(len(cases.CORRUPTIONS)), ids=cases.CORRUPTIONS)
def test_a_corrupted_rule_is_caught_and_named(turn):
    """Between them, the turns corrupt every rule."""
    corruption = list(cases.CORRUPTIONS)[turn]
    numbers = range(turn, len(cases.RULES), len(cases.CORRUPTIONS))
    mutants = [mutant for number in numbers if (mutant := cases.mutant(number, corruption))]
    assert len(mutants) > len(numbers) / 2
    for case, corrupted in mutants:
        with corrupted():
            assert cases.outcome(case) == f"blamed {case.name}"


def test_correct_functions_pass_at_awkward_points():
    outcomes = Counter(cases.outcome(cases.correct(seed)[1]) for seed in range(80))
    assert outcomes == {"passed": 80}
