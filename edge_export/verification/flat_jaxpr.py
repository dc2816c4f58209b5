"""A jaxpr with its calls inlined, and an interpreter that can evaluate any of its values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from edge_export.signature.entry_point import HostArray
from noxla.frontend.jaxpr_importer import CALL_PRIMITIVES
from noxla_rules.location import Location

type Params = Mapping[str, Any]
# Has the signature of `Equation.evaluate`.
type Evaluator = Callable[..., Sequence[HostArray]]
CONTROL_FLOW_PRIMITIVES = ("scan", "while", "cond")


@dataclass(frozen=True, eq=False)
class Equation:
    """A jaxpr equation. `inputs` and `outputs` are value ids."""

    location: Location
    inputs: list[int]
    outputs: list[int]

    @property
    def name(self) -> str:
        return self.location.equation.primitive.name

    @property
    def params(self) -> Params:
        return self.location.equation.params

    def walk(self) -> Iterator[JaxprEqn]:
        """Yield this equation, and those in its bodies and branches."""
        pending = [self.location.equation]
        while pending:
            yield (equation := pending.pop())
            pending.extend(inner for body in jaxprs_in_params(equation.params) for inner in body.eqns)

    def evaluate(self, *operands: HostArray) -> list[HostArray]:
        equation = self.location.equation
        params = equation.primitive.get_bind_params(equation.params)
        # An unstable sort may order equal elements arbitrarily, and the model's sort is stable.
        if "is_stable" in params:
            params = {**params, "is_stable": True}
        with equation.ctx.manager:
            results = equation.primitive.bind(*operands, **params)
        return list(results) if equation.primitive.multiple_results else [results]


class FlatJaxpr:
    """Calls are inlined, so that the constants at every depth can be passed as arguments and are not compiled in."""

    def __init__(self, jaxpr: ClosedJaxpr, caller: Location | None = None) -> None:
        self.equations: list[Equation] = []
        self.constants: dict[int, HostArray] = {}
        self._literals: dict[int, HostArray] = {}
        self._ids = count()
        self.avals = [variable.aval for variable in jaxpr.invars]
        self.inputs = [next(self._ids) for _ in jaxpr.invars]
        self.outputs = self._inline_jaxpr(jaxpr, self.inputs, caller)

    def _inline_jaxpr(self, jaxpr: ClosedJaxpr, arguments: Sequence[int], caller: Location | None) -> list[int]:
        constants = [self._add_value(self.constants, value) for value in jaxpr.consts]
        ids = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def get_id(atom: Var | Literal) -> int:
            return self._add_value(self._literals, atom.val) if isinstance(atom, Literal) else ids[atom]

        for equation in jaxpr.eqns:
            location, inputs = Location(equation, caller), list(map(get_id, equation.invars))
            if equation.primitive.name in CALL_PRIMITIVES:
                callee = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = self._inline_jaxpr(callee, inputs, location)
            else:
                outputs = [next(self._ids) for _ in equation.outvars]
                self.equations.append(Equation(location, inputs, outputs))
            ids.update(zip(equation.outvars, outputs))
        return list(map(get_id, jaxpr.outvars))

    def _add_value(self, table: dict[int, HostArray], value: HostArray) -> int:
        table[value_id := next(self._ids)] = value
        return value_id

    def list_live_values(self, prefix_length: int) -> list[int]:
        """Return the results of the first `prefix_length` equations that are outputs or that a later equation uses."""
        used = {*self.outputs, *(x for equation in self.equations[prefix_length:] for x in equation.inputs)}
        return [y for equation in self.equations[:prefix_length] for y in equation.outputs if y in used]

    def evaluate(
        self,
        value_ids: Sequence[int],
        args: Sequence[HostArray],
        constants: Mapping[int, HostArray] | None = None,
        evaluator: Evaluator = Equation.evaluate,
    ) -> list[HostArray]:
        """Return the values of `value_ids`. Every other value is freed after its last use."""
        live, schedule = set(value_ids), []
        for equation in reversed(self.equations):
            uses_ref = any(hasattr(atom.aval, "inner_aval") for atom in equation.location.equation.invars)
            if uses_ref or not live.isdisjoint(equation.outputs):
                schedule.append((equation, set(equation.inputs) - live))
                live.update(equation.inputs)
        env = {**self._literals, **(constants or self.constants), **dict(zip(self.inputs, args, strict=True))}
        for equation, last_uses in reversed(schedule):
            env.update(zip(equation.outputs, evaluator(equation, *(env[x] for x in equation.inputs))))
            for value_id in last_uses:
                del env[value_id]
        return [env[value_id] for value_id in value_ids]
