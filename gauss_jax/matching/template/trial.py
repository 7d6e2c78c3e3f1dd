"""The last step of training on a user's shapes: the model is tried on some of them."""

from collections.abc import Iterable

from gauss_jax.matching.pipeline.network import NamedShape, Network

TRIED, MOST_DOUBTED = 8, 0.25  # Shapes, and the share of them that may be doubted.


def trial(network: Network, template: NamedShape, others: Iterable[NamedShape]) -> str:
    """The verdict, in words. With no others, the template is matched with itself."""
    shapes = [*others] or [template]
    matches = network.match_many(template, shapes, refine=True)
    doubted = [name for (_, name), own in zip(shapes, matches, strict=True) if own.low_confidence]
    text = f"Tried on {len(shapes)} of its own shapes, the model is confident on "
    text += f"{len(shapes) - len(doubted)}; not on {', '.join(doubted)}." if doubted else "all."
    if len(doubted) <= MOST_DOUBTED * len(shapes):
        return text
    return (
        f"{text}\nTraining has failed; do not rely on this model. Check that those shapes are "
        "whole and of one kind, and look at template.png if there is one. Then train again in "
        "another --workdir, with three times the --config.train.steps or with another "
        "--config.data.template."
    )
