"""Counts the nets' floating-point work, by a convention that is the same on any device.

A multiply-add of a direct convolution or a matrix product is 2 FLOP, and all else is free.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from campal_jax.runtime.sharding import AXIS

TRAINING = 3
"""A step costs this many forward passes: one, and two for the gradients."""

_counts: contextvars.ContextVar[list[int] | None] = contextvars.ContextVar("", default=None)


@contextlib.contextmanager
def counting() -> Iterator[list[int]]:
    """Yields the list that collects what is `add`ed inside the block."""
    token = _counts.set(counts := list[int]())
    try:
        yield counts
    finally:
        _counts.reset(token)


def add(calls: int, function: Callable[..., Any], static: Any, *arguments: Any) -> None:
    """Counts this many `calls` of `function(static, *arguments)`. Free outside `counting`."""
    if _counts.get() is not None:
        add_count(calls * of_call(function, static, *arguments))


def add_count(count: int) -> None:
    """Counts work whose FLOP are known."""
    if (counts := _counts.get()) is not None:
        counts.append(count)


def of_call(function: Callable[..., Any], static: Any, *arguments: Any) -> int:
    """The FLOP of `function(static, *arguments)`, which is traced once and never run.

    >>> of_call(lambda _, x: x @ x.T, None, jax.numpy.ones((2, 5)))
    40
    """
    return _of_program(_on_one_device.trace(function, static, *arguments).jaxpr.jaxpr)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_one_device(function: Callable[..., Any], static: Any, *arguments: Any) -> Any:
    return jax.vmap(lambda: function(static, *arguments), axis_name=AXIS, axis_size=1)()


def _of_program(jaxpr: Jaxpr) -> int:
    return sum(map(_of_operation, jaxpr.eqns))


def _of_operation(operation: JaxprEqn) -> int:
    given: Any = [x.aval for x in (*operation.invars, *operation.outvars)]
    options, result = operation.params, len(operation.invars)
    if operation.primitive is jax.lax.dot_general_p:
        terms = math.prod(given[0].shape[axis] for axis in options["dimension_numbers"][0][0])
    elif operation.primitive is jax.lax.conv_general_dilated_p:
        terms = given[1].size // given[1].shape[options["dimension_numbers"].rhs_spec[0]]
    elif options.get("name") == "winograd_forward":  # As the convolution that it stands for.
        terms = math.prod(given[result - 1].shape[:3])
    else:
        return options.get("length", 1) * sum(map(_of_program, jaxprs_in_params(options)))
    return 2 * terms * given[result].size
