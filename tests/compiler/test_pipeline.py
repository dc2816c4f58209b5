"""The list of passes, and the legality check after it."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noxla import UnsupportedError
from noxla.compiler import TARGETS, compile_jaxpr, get_passes

JAXPR = jax.make_jaxpr(lambda x: jnp.abs(x) + 1)(np.ones(3, np.float32))


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_each_pass_prints_its_name_time_and_graph(target, monkeypatch, capsys):
    monkeypatch.setenv("NOXLA_PRINT_PASSES", "1")
    graph = compile_jaxpr(JAXPR, target)
    output = capsys.readouterr().err
    names = re.findall(r"^# after (\w+) \([\d.]+ ms\)\ngraph ", output, re.MULTILINE)
    assert names == ["import_jaxpr", *(each.name for each in get_passes(target) if not each.required_ops)]
    assert len(set(names)) == len(names)
    assert output.endswith(f"{graph}\n")


def test_nothing_is_printed_by_default(capsys):
    compile_jaxpr(JAXPR, TARGETS["tflite"])
    assert capsys.readouterr() == ("", "")


def test_an_op_outside_the_targets_table_is_rejected_with_its_location():
    ops = {op: support for op, support in TARGETS["tflite"].ops.items() if op != "AddV2"}
    with pytest.raises(UnsupportedError, match=r"(?s)add\(float32\[3\].*test_pipeline\.py.*AddV2 on float32"):
        compile_jaxpr(JAXPR, replace(TARGETS["tflite"], name="without_add", ops=ops))
