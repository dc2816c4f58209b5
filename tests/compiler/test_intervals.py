"""Each transfer function gives exactly the range that enumerating its operands gives."""

import itertools
import math
import operator

import pytest

from noxla_rules.utils.intervals import TRANSFER_FUNCTIONS, multiply

INTERVALS = list(itertools.combinations_with_replacement((-3, -1, 0, 2), 2))
FUNCTIONS = {
    "neg": (operator.neg, 1),
    "abs": (abs, 1),
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "max": (max, 2),
    "min": (min, 2),
    "clamp": (lambda low, x, high: min(max(low, x), high), 3),
}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_transfer_function_is_tight(op):
    function, operand_count = FUNCTIONS[op]
    for intervals in itertools.product(INTERVALS, repeat=operand_count):
        operands = itertools.product(*(range(low, high + 1) for low, high in intervals))
        results = list(itertools.starmap(function, operands))
        assert TRANSFER_FUNCTIONS[op](*intervals) == (min(results), max(results))


def test_an_infinite_end_times_zero_is_zero():
    assert multiply((0.0, 1.0), (2.0, math.inf)) == (0, math.inf)
