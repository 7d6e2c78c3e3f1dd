"""A result in its three forms: a table to read, JSON and a picture."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate
lazy from matplotlib.figure import Figure


class Report(NamedTuple):
    text: str
    data: dict[str, Any]
    figure: Figure

    def save(self, stem: Path) -> None:
        Path(f"{stem}.txt").write_text(self.text + "\n", "utf-8", "replace")
        Path(f"{stem}.json").write_text(json.dumps(self.data, indent=2, allow_nan=False) + "\n")
        self.figure.savefig(f"{stem}.png", dpi=120)


def table(rows: list[dict[str, Any]], digits: int = 4) -> str:
    return tabulate(rows, "keys", "github", floatfmt=f".{digits}f", missingval="–")
