"""Priorities decide between rules. Import order does not."""

import subprocess
import sys
from pathlib import Path

import pytest

from noxla_rules.registry import AmbiguousRuleError, RuleTable


def make_rule(module):
    def rule(x):
        return x

    rule.__module__ = module
    return rule


def test_any_import_order_gives_the_same_graphs():
    script = Path(__file__).with_name("shuffled_imports.py")
    outputs = {subprocess.check_output([sys.executable, script, str(seed)], text=True) for seed in range(3)}
    assert len(outputs) == 1
    assert "Erf(" in outputs.pop()


@pytest.mark.parametrize("priorities", [(0, 1), (1, 0)])
def test_the_higher_priority_is_tried_first(priorities):
    table = RuleTable()
    rules = {priority: table("add", priority=priority)(make_rule(f"module_{priority}")) for priority in priorities}
    assert table.select_rules("add", [0]) == [rules[1], rules[0]]


def test_unconditional_rules_of_equal_priority_fail_at_registration():
    table = RuleTable()
    table("add")(make_rule("first"))
    with pytest.raises(AmbiguousRuleError, match=r"first\.rule and second\.rule both apply to add with priority=0"):
        table("add")(make_rule("second"))


def test_conditional_rules_of_equal_priority_fail_where_both_apply():
    table = RuleTable()
    non_negative = table("add", when=lambda x: x >= 0)(make_rule("first"))
    table("add", when=lambda x: x <= 0)(make_rule("second"))
    assert table.select_rules("add", [1]) == [non_negative]
    with pytest.raises(AmbiguousRuleError):
        table.select_rules("add", [0])


def test_a_rule_for_an_undeclared_op_is_rejected():
    with pytest.raises(ValueError, match="op='reduce_summ' is not declared"):
        RuleTable()("reduce_summ")(make_rule("first"))
