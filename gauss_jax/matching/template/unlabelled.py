"""Training shapes that are not in correspondence: which is the template, and whether they bend."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import even_choice
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import is_mesh
from gauss_jax.io.shapes import read_finite
from gauss_jax.matching.data.collection import loose_files
from gauss_jax.matching.pipeline.network import NamedShape
from gauss_jax.matching.pipeline.rigid.alignment import rigid_gap
from gauss_jax.matching.pipeline.samples import draw_samples
from gauss_jax.matching.registration.registering import check_template
from gauss_jax.matching.template.rigging.mesh import choose_template, remeshed
from gauss_jax.matching.template.rigging.skeleton import limb_share
from gauss_jax.matching.template.trial import TRIED
from gauss_jax.prefetch import side_by_side
from gauss_jax.training.split import Split, files_digest

MOST_SHAPES = 40  # Of a larger folder, an even choice is used.
MOST_JUDGED, LEAST_COMPARED = 6, 3
# Molars have under 2% of their area on thin parts, and a hippo has 6%.
LEAST_LIMBS = 0.04
ALIKE = 0.03  # A `rigid_gap`. That of two people who try to stand alike is 0.05.


class Unlabelled(NamedTuple):
    template: Path
    others: list[Path]
    meshes: list[MeshGraph]  # The template and a few of the others, remeshed.

    @classmethod
    def of(cls, config: ConfigDict) -> Unlabelled:
        chosen = even_choice(files := loose_files(Path(config.data.path)), MOST_SHAPES)
        file = _template_file(config, files, chosen)
        check_template(given := read_finite(file), str(file))
        others, meshes = [path for path in chosen if not path.samefile(file)], [remeshed(given)]
        judged = even_choice(others, MOST_JUDGED - 1)
        for path in others:  # To refuse a bad file now, and not minutes into the run.
            draw_samples(shape := read_finite(path), config.data.points, path)
            if path in judged and is_mesh(shape):
                meshes.append(remeshed(shape))
        return cls(file, others, meshes)

    def tried(self) -> list[NamedShape]:
        paths = self.template, *even_choice(self.others, TRIED)
        return [(read_finite(path), path.name) for path in paths]

    def split(self) -> Split:
        return Split([(p.name, files_digest([p])) for p in (self.template, *self.others)], [])

    def name(self, changes: str) -> str:
        others = f", and {len(self.others)} shapes not in correspondence with it"
        return f"random {changes} of the template {self.template.name}{others * bool(self.others)}"

    def bend(self) -> bool:
        """They do if they have limbs, unless most line up rigidly, as long bones do."""
        if np.median([limb_share(mesh) for mesh in self.meshes]) < LEAST_LIMBS:
            return False
        if len(self.meshes) < LEAST_COMPARED:
            return True
        first, *others = self.meshes
        gaps = side_by_side(lambda m: min(rigid_gap(m, first, f) for f in (False, True)), others)
        return bool(np.median([*gaps]) > ALIKE)


def _template_file(config: ConfigDict, files: list[Path], chosen: list[Path]) -> Path:
    if name := config.data.template:
        return next((path for path in files if name in (path.name, path.stem)), Path(name))
    meshes: dict[Path, Shape] = {}
    for path in chosen:
        if is_mesh(shape := read_finite(path)):
            meshes[path] = remeshed(shape).shape if len(shape.vertices) > 50_000 else shape
    if not meshes:
        raise GaussJaxError(
            f"{config.data.path}: has no mesh, and only a mesh can be posed. Mesh one of the "
            "clouds, with Poisson reconstruction for example, and give it as data.template"
        )
    return [*meshes][choose_template([*meshes.values()]) if len(meshes) > 1 else 0]
