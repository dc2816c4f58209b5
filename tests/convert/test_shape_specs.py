"""Parsing shape specs, and the errors for inputs that violate one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st

import noxla
from noxla import PolyShape
from noxla.frontend.shape_specs import make_symbolic_specs, solve_dim_values
from support import assert_close, export_and_load, sample_normal
from support.stock_converters import (
    convert_with_tfjs_converter,
    convert_with_tflite_converter,
    create_tf_module,
    load_tf_module,
)


def get_traced_shapes(shapes, *args, constraints=()):
    traced = []
    fn = noxla.convert(
        lambda *args: traced.extend(str(x.shape) for x in jax.tree.leaves(args)),
        polymorphic_shapes=shapes,
        polymorphic_constraints=constraints,
    )
    tf.function(fn, autograph=False).get_concrete_function(*args)
    return traced


def create_tensor_spec(*shape):
    return tf.TensorSpec(shape)


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("b, ...", "(b, 4, 3)"),
        ("(b, _, 3)", "(b, 4, 3)"),
        (PolyShape("b", ...), "(b, 4, 3)"),
        (PolyShape("b", "2*h", 3), "(b, 2*h, 3)"),
        (None, "(2, 4, 3)"),
        ("...", "(2, 4, 3)"),
        ("2*a, a + c + 1, _", "(2*a, c + a + 1, 3)"),
    ],
)
def test_spec_syntax_variants(spec, shape):
    assert (
        get_traced_shapes([spec], create_tensor_spec(2, 4, 3))
        == get_traced_shapes(spec, create_tensor_spec(2, 4, 3))
        == [shape]
    )


def test_specs_may_be_pytree_prefixes():
    args = (
        {"x": create_tensor_spec(None, 3), "more": [create_tensor_spec(None), create_tensor_spec(None, 2)]},
        create_tensor_spec(5),
    )
    assert get_traced_shapes([{"x": "b, 3", "more": "n, ..."}, None], *args) == ["(n,)", "(n, 2)", "(b, 3)", "(5,)"]
    assert get_traced_shapes("b, ...", *args) == ["(b,)", "(b, 2)", "(b, 3)", "(b,)"]


@pytest.mark.parametrize(
    ("spec", "shape", "message"),
    [
        ("b * b", [None], "Cannot solve"),
        ("a + b", [None], "Cannot solve"),
        ("b, 4", [None, 3], r"does not fit args\[0\]"),
        ("b, 3", [None], "does not fit"),
        ("b", [None, 3], "does not fit"),
        ("b, (", [None, 3], "does not fit"),
        ("b // 0", [None], "does not fit"),
        ("b, _", [None, None], "polymorphic_shapes"),
        (None, [None, 3], "polymorphic_shapes"),
        (["b", "b"], [None], "1 positional arguments"),
        (7, [None], "polymorphic_shapes"),
    ],
)
def test_an_invalid_spec_raises_a_descriptive_value_error(spec, shape, message):
    with pytest.raises(ValueError, match=message):
        get_traced_shapes(spec, tf.TensorSpec(shape))


def test_constraints_let_jax_decide_comparisons():
    def fn(x, y):
        return x[: y.shape[0]] + y

    converted = noxla.convert(fn, polymorphic_shapes=["a", "b"], polymorphic_constraints=["a >= b"])
    assert_close(converted(sample_normal(5), sample_normal(3)), fn(sample_normal(5), sample_normal(3)))


def test_sizes_are_values_even_those_of_unused_arguments():
    def fn(x, unused):
        (rows, columns), (other,) = x.shape, unused.shape
        return x / rows, jnp.array([rows // 3, columns % 4, (rows - 9) // 2, other]), jnp.array(x.shape)

    run = load_tf_module(create_tf_module(fn, [sample_normal(4, 5), sample_normal(3)], ["2*a, a + c + 1", "u"]))
    for args in [(sample_normal(2, 3), sample_normal(1)), (sample_normal(8, 11), sample_normal(6))]:
        jax.tree.map(assert_close, tuple(run(*args)), fn(*args))


def test_output_signatures_keep_static_sizes():
    def fn(x):
        return x.reshape(-1, 2, 3).sum(1), jnp.tile(x, (2, 2)).T, jnp.zeros((x.shape[0], 7))

    outputs = create_tf_module(fn, [sample_normal(2, 6)], "b, 6").f.get_concrete_function().structured_outputs
    assert [y.shape.as_list() for y in outputs.values()] == [[None, 3], [12, None], [None, 7]]


def test_eval_polymorphic_shape_gives_shapes_and_their_specs():
    evaluate = noxla.eval_polymorphic_shape(lambda x: {"y": jnp.concatenate([x, x]).T}, polymorphic_shapes=["b, 3"])
    for example in (create_tensor_spec(None, 3), sample_normal(2, 3), jax.ShapeDtypeStruct((2, 3), np.float32)):
        types, specs = evaluate(example)
        assert specs == {"y": "(3, 2*b)"} and types["y"].dtype == np.float32
    assert noxla.eval_polymorphic_shape(lambda tree: tree["y"][0], polymorphic_shapes=[specs])(types)[1] == "(2*b,)"


SPECS, CONSTRAINTS = ["2*a, b", "b", "c"], ["c >= a"]
VALID_SHAPES = [(4, 3), (3,), (2,)]
INVALID_SHAPES = {
    "'b' must be at least 1": [(4, 0), (0,), (2,)],
    r"must equal '2\*a'": [(5, 3), (3,), (2,)],
    "must equal 'b'": [(4, 3), (1,), (2,)],
    "'c >= a' must hold": [(4, 3), (3,), (1,)],
}


def constrained_function(x, y, z):
    return (x + y).sum(), jnp.ones(2)


def sample_arrays(shapes):
    return [sample_normal(*shape) for shape in shapes]


@pytest.fixture(scope="module")
def module():
    return create_tf_module(constrained_function, sample_arrays(VALID_SHAPES), SPECS, CONSTRAINTS)


@pytest.mark.parametrize("pattern", INVALID_SHAPES)
def test_tensorflow_reports_the_violated_constraint_and_the_shapes(pattern, module):
    eager = noxla.convert(constrained_function, polymorphic_shapes=SPECS, polymorphic_constraints=CONSTRAINTS)
    rows, columns = INVALID_SHAPES[pattern][0]
    for function in (eager, module.f):
        with pytest.raises(tf.errors.InvalidArgumentError) as raised:
            function(*sample_arrays(INVALID_SHAPES[pattern]))
        message = raised.value.message.replace("\\'", "'")  # Assert escapes quotes
        assert re.search(f"{pattern}.*The shapes are.*{rows},? {columns}", message)


@pytest.mark.parametrize("converter", ["tflite", "tfjs", convert_with_tflite_converter, convert_with_tfjs_converter])
def test_an_exported_file_fails_on_a_violated_constraint(converter, module, tmp_path):
    if callable(converter):
        run = converter(module, tmp_path)
    else:
        run = export_and_load(
            constrained_function, sample_arrays(VALID_SHAPES), converter, tmp_path, SPECS, CONSTRAINTS
        )
    jax.tree.map(
        assert_close, tuple(run(*sample_arrays(VALID_SHAPES))), constrained_function(*sample_arrays(VALID_SHAPES))
    )
    for shapes in INVALID_SHAPES.values():
        with pytest.raises(RuntimeError):
            run(*sample_arrays(shapes))


@pytest.mark.parametrize("is_stock", [False, True])
@pytest.mark.parametrize(
    ("pool", "constraints"),
    [(lambda y: y, []), (lambda y: y[0], []), (lambda y: y.sum(0), ["b <= 4096"])],  # a longer sum runs in blocks
    ids=["batch", "sliced", "reduced"],
)
def test_an_unconstrained_dimension_adds_no_xnnpack_partition(pool, constraints, is_stock, tmp_path):
    def fn(x):
        return pool(jnp.tanh(x @ sample_normal(3, 4)))

    if is_stock:
        convert_with_tflite_converter(create_tf_module(fn, [sample_normal(2, 3)], "b, 3", constraints), tmp_path)
    else:
        export_and_load(fn, [sample_normal(2, 3)], "tflite", tmp_path, "b, 3", constraints)
    interpreter = Interpreter(str(next(tmp_path.glob("*.tflite"))))
    interpreter.allocate_tensors()
    assert [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE") == 1


TOKENS = [
    "a",
    "b",
    "_",
    "...",
    "0",
    "1",
    "2",
    "3",
    ",",
    ",",
    "(",
    ")",
    "+",
    "-",
    "*",
    "//",
    "%",
    "^",
    "max(",
    "mod(",
    "é",
]
TEXTS = st.lists(st.sampled_from(TOKENS), max_size=7).map(" ".join)
TREES = st.recursive(st.none() | TEXTS | st.integers(0, 3), lambda inner: st.lists(inner, max_size=2), max_leaves=3)
CONSTRAINT_LISTS = st.lists(st.tuples(TEXTS, st.sampled_from([">=", "==", "<=", "<"]), TEXTS).map(" ".join), max_size=1)


@settings(max_examples=600, deadline=None, database=None, derandomize=True)
@given(TEXTS | TREES, st.lists(st.integers(0, 6), max_size=2), CONSTRAINT_LISTS)
def test_any_spec_parses_or_raises_value_error(spec, shape, constraints):
    try:
        [parsed] = make_symbolic_specs([np.zeros(shape, np.float32)], spec, constraints)
        sizes = solve_dim_values([parsed], [shape])
    except ValueError:
        return
    assert len(parsed.shape) == len(shape) and all(size >= 1 for size in sizes.values())


@settings(max_examples=100, deadline=None, database=None, derandomize=True)
@given(*[st.integers(1, 4)] * 2, *[st.integers(0, 3)] * 2, *[st.integers(0, 20)] * 2)
def test_linear_specs_are_solved_exactly_when_a_solution_exists(p, q, r, s, rows, columns):
    specs = make_symbolic_specs([np.zeros((rows, columns))], f"{p}*a + {r}, {q}*b + {s}*a")
    pairs = [(a, b) for a in range(1, 21) for b in range(1, 21) if (p * a + r, q * b + s * a) == (rows, columns)]
    if pairs:
        assert solve_dim_values(specs, [(rows, columns)]) == dict(zip("ab", pairs[0]))
    else:
        with pytest.raises(ValueError, match="do not match"):
            solve_dim_values(specs, [(rows, columns)])
