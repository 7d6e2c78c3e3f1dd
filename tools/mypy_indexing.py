"""A mypy plugin that keeps only the general overloads of `ndarray.__getitem__`.

NumPy 2.6 has 63, most of them for arrays of a known rank. mypy tries each again at every level of
`a[b[c]]`, so one such line can take it minutes.
"""

from collections.abc import Callable

from mypy.nodes import OverloadedFuncDef
from mypy.plugin import ClassDefContext, Plugin

GENERAL = 5  # They come last.


def _keep_general(context: ClassDefContext) -> None:
    for method in context.cls.defs.body:
        if isinstance(method, OverloadedFuncDef) and method.name == "__getitem__":
            method.items = method.items[-GENERAL:]
            method.unanalyzed_items = method.unanalyzed_items[-GENERAL:]


class Indexing(Plugin):
    def get_customize_class_mro_hook(self, name: str) -> Callable[[ClassDefContext], None] | None:
        return _keep_general if name == "numpy.ndarray" else None


def plugin(version: str) -> type[Plugin]:
    return Indexing
