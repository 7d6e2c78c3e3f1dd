"""From the loss of one example to that of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from gauss_jax.errors import GaussJaxError
from gauss_jax.training.source import BatchSource
from gauss_jax.training.task import LOSS_PARAMS, Examples, Terms, Variables


class Loss(nn.Module):
    """The loss of one example. Its fields are the `loss` keys of a config.

    It returns a number, or named terms, which are summed and logged. Any parameters that it has
    are trained with the network's, but are no part of the trained model.
    """

    def __call__(self, prediction: Any, example: Any) -> Terms:
        raise NotImplementedError


@dataclass(frozen=True)
class Objective:
    """A `Task.loss` that runs a network and then a `Loss`."""

    # Gives the loss's two arguments, with a first axis over the examples, and the changed state.
    predict: Callable[[Variables, Examples], tuple[Any, Any, Variables]]
    loss: Loss
    weight: float  # Of each example.

    def __call__(self, variables: Variables, examples: Examples) -> tuple[Terms, Variables]:
        def one(*arguments: Any) -> Any:
            terms: Any = self.loss.apply({"params": variables.get(LOSS_PARAMS, {})}, *arguments)
            terms = dict(terms) if isinstance(terms, Mapping) else terms
            if shapes := [jnp.shape(term) for term in jax.tree.leaves(terms) if jnp.ndim(term)]:
                raise GaussJaxError(
                    f"{type(self.loss).__name__}: gives a term of shape {shapes[0]}, where one "
                    "number for the example is needed"
                )
            return jax.tree.map(jnp.float32, terms)

        *arguments, changed = self.predict(variables, examples)
        terms = per_example(one, *arguments)
        return jax.tree.map(lambda t: self.weight * t.sum(where=examples.mask), terms), changed

    def init(self, key: Array, variables: Variables, source: BatchSource) -> Variables:
        """The collection of the loss's own parameters, if it has any."""
        examples = Examples(source.examples(0, [0]), jnp.ones(1, bool), key[None], None)
        shapes = jax.eval_shape(self.predict, variables, examples)[:2]
        arguments = jax.tree.map(lambda array: jnp.zeros(array.shape[1:], array.dtype), shapes)
        params = self.loss.init(key, *arguments).get("params")
        return {LOSS_PARAMS: params} if params else {}


def per_example(function: Callable[..., Any], *arguments: Any) -> Any:
    """`jax.vmap(function)(*arguments)`. A batch axis of one would cost a CPU a tenth of a step."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda array: array[0], arguments))
    return jax.tree.map(lambda array: array[None], result)
