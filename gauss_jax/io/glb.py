"""Binary glTF 2.0. Mesh libraries reorder its meshes, and misread quantised and sparse ones."""

import base64
import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from scipy.spatial.transform import Rotation

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.mesh_file import MeshFile, Polygons
from gauss_jax.io.textures import UNPAINTED, file_beside, sampled_image

COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
CLAMP, MIRROR = 33071, 33648  # How a texture continues beyond its edge, if it does not repeat.
TRIANGLES, STRIP, FAN = 4, 5, 6
# Extensions that change positions in ways that are not read here.
UNREAD = ("KHR_draco_mesh_compression", "_meshopt_compression", "EXT_mesh_gpu_instancing")


def _open(path: Path) -> tuple[dict[str, Any], bytes]:
    data = path.read_bytes()
    magic, version, _, json_length = struct.unpack_from("<4sIII", data)
    if (magic, version) != (b"glTF", 2):
        raise GaussJaxError(f"{path}: is not a binary glTF 2.0 file")
    gltf, binary = json.loads(data[20 : 20 + json_length]), data[28 + json_length :]
    for extension in gltf.get("extensionsRequired", []):
        if extension.endswith(UNREAD):
            raise GaussJaxError(f"{path}: needs {extension}; export it without that, or as PLY")
    if any("uri" in buffer for buffer in gltf.get("buffers", [])[:1]):
        raise GaussJaxError(f"{path}: keeps its data in another file; export it as one GLB")
    return gltf, binary


def _primitives(gltf: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[float], np.ndarray]]:
    """With morph weights and matrices, in the scene's order, each node before its children."""
    for node, matrix in _placed(gltf, _roots(gltf), np.eye(4), set()):
        mesh = gltf["meshes"][node["mesh"]] if "mesh" in node else {}
        for primitive in mesh.get("primitives", ()):
            yield primitive, node.get("weights", mesh.get("weights", [])), matrix


def read_glb(path: Path) -> MeshFile:
    gltf, binary = _open(path)
    vertices: list[np.ndarray] = []
    faces = []
    for primitive, weights, matrix in _primitives(gltf):
        points = _accessor(gltf, binary, primitive["attributes"]["POSITION"], 3)
        for weight, target in zip(weights, primitive.get("targets", []), strict=False):
            if weight and "POSITION" in target:
                points = points + weight * _accessor(gltf, binary, target["POSITION"], 3)
        corners = np.arange(len(points))
        if "indices" in primitive:
            corners = _accessor(gltf, binary, primitive["indices"], 1).ravel().astype(np.int64)
        own = _triangles(corners, primitive.get("mode", TRIANGLES)) + sum(map(len, vertices))
        faces.append(own if np.linalg.det(matrix) > 0 else own[:, ::-1])
        vertices.append(points @ matrix[:3, :3].T + matrix[:3, 3])
    if not vertices:
        return MeshFile(np.zeros((0, 3)))
    points, corners = np.concatenate(vertices), np.concatenate(faces).ravel()
    return MeshFile(
        points,
        corners.reshape(-1, 3),
        lambda: _colours(gltf, binary, path),
        lambda: Polygons(corners, np.full(len(corners) // 3, 3), _uvs(gltf, binary), corners),
        lambda: [own for image in gltf.get("images", []) if (own := _image_file(image, path))],
    )


def _material(gltf: dict[str, Any], primitive: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Its base colour, if it has one, and the reference to its texture."""
    material = gltf["materials"][primitive["material"]] if "material" in primitive else {}
    if older := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        return older.get("diffuseFactor"), older.get("diffuseTexture", {})
    own = material.get("pbrMetallicRoughness", {})
    return own.get("baseColorFactor"), own.get("baseColorTexture", {})


def _texture_uvs(gltf: dict[str, Any], binary: bytes, primitive: Any) -> np.ndarray | None:
    """Those at which the base colour is read, after any KHR_texture_transform."""
    reference = _material(gltf, primitive)[1]
    change = reference.get("extensions", {}).get("KHR_texture_transform", {})
    name = f"TEXCOORD_{change.get('texCoord', reference.get('texCoord', 0))}"
    if name not in primitive["attributes"]:
        return None
    uvs = _accessor(gltf, binary, primitive["attributes"][name], 2) * change.get("scale", 1)
    cos, sin = np.cos(angle := change.get("rotation", 0)), np.sin(angle)
    return uvs @ [[cos, -sin], [sin, cos]] + change.get("offset", 0)


def _count(gltf: dict[str, Any], primitive: dict[str, Any]) -> int:
    return int(gltf["accessors"][primitive["attributes"]["POSITION"]]["count"])


def _uvs(gltf: dict[str, Any], binary: bytes) -> np.ndarray | None:
    """For each vertex, with v upwards as in OBJ and PLY; glTF's runs downwards."""
    found = [(_texture_uvs(gltf, binary, own), own) for own, _, _ in _primitives(gltf)]
    if all(uvs is None for uvs, _ in found):
        return None
    parts = [np.zeros((_count(gltf, own), 2)) if uvs is None else uvs for uvs, own in found]
    return np.concatenate(parts) * (1, -1) + (0, 1)


def _colours(gltf: dict[str, Any], binary: bytes, path: Path) -> np.ndarray | None:
    """The product of the base colour, its texture and COLOR_0 in linear light, as sRGB."""
    parts, is_painted = [], False
    for primitive, _, _ in _primitives(gltf):
        base, reference = _material(gltf, primitive)
        factors = [np.array(base[:3])] if base else []
        if (index := primitive["attributes"].get("COLOR_0")) is not None:
            width = int(gltf["accessors"][index]["type"][-1])
            factors.append(_accessor(gltf, binary, index, width)[:, :3])
        if reference and (uvs := _texture_uvs(gltf, binary, primitive)) is not None:
            rgb = _texels(gltf, binary, path, gltf["textures"][reference["index"]], uvs)
            factors.append(np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92))
        light = math.prod(factors, start=np.ones((_count(gltf, primitive), 3))).clip(0, 1)
        rgb = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
        parts.append(rgb if factors else UNPAINTED + 0 * rgb)
        is_painted |= bool(factors)
    return np.concatenate(parts).clip(0, 1) if is_painted else None


def _texels(gltf: Any, binary: bytes, path: Path, texture: Any, uvs: np.ndarray) -> np.ndarray:
    number = texture.get(
        "source", texture.get("extensions", {}).get("EXT_texture_webp", {}).get("source")
    )
    if number is None:
        raise GaussJaxError(f"{path}: its texture needs {', '.join(texture['extensions'])}")
    sampler = gltf["samplers"][texture["sampler"]] if "sampler" in texture else {}
    modes = np.array([sampler.get("wrapS", 0), sampler.get("wrapT", 0)])
    uvs = np.select([modes == CLAMP, modes == MIRROR], [uvs.clip(0, 1), 1 - abs(uvs % 2 - 1)], uvs)
    image = gltf["images"][number]
    if "bufferView" in image:
        view = gltf["bufferViews"][image["bufferView"]]
        source: Path | bytes = binary[view.get("byteOffset", 0) :][: view["byteLength"]]
    else:
        source = _image_file(image, path) or base64.b64decode(image["uri"].partition(",")[2])
    return sampled_image(source, uvs * (1, -1) + (0, 1))


def _image_file(image: dict[str, Any], path: Path) -> Path | None:
    is_file = not image.get("uri", "data:").startswith("data:")
    return file_beside(path, unquote(image["uri"])) if is_file else None


def _roots(gltf: dict[str, Any]) -> list[int]:
    if "scenes" in gltf:
        return gltf["scenes"][gltf.get("scene", 0)].get("nodes", [])
    children = {child for node in gltf.get("nodes", []) for child in node.get("children", [])}
    return [index for index in range(len(gltf.get("nodes", []))) if index not in children]


def _placed(
    gltf: dict[str, Any], indices: list[int], parent: np.ndarray, seen: set[int]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    for index in indices:
        if index in seen:
            raise ValueError(f"node {index} has two parents")
        seen.add(index)
        node, own = gltf["nodes"][index], np.eye(4)
        rotation = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix()
        own[:3, :3], own[:3, 3] = rotation * node.get("scale", 1), node.get("translation", 0)
        matrix = parent @ (np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else own)
        yield node, np.eye(4) if "skin" in node else matrix  # Only its joints move a skinned mesh.
        yield from _placed(gltf, node.get("children", []), matrix, seen)


def _accessor(gltf: dict[str, Any], binary: bytes, index: int, width: int) -> np.ndarray:
    def stored(part: dict[str, Any], count: int, width: int, component: int) -> np.ndarray:
        view, dtype = gltf["bufferViews"][part["bufferView"]], np.dtype(COMPONENTS[component])
        start = view.get("byteOffset", 0) + part.get("byteOffset", 0)
        strides = view.get("byteStride", width * dtype.itemsize), dtype.itemsize
        return np.ndarray((count, width), dtype, binary, start, strides)

    accessor = gltf["accessors"][index]
    count, component = accessor["count"], accessor["componentType"]
    if count > len(binary):
        raise ValueError("an accessor is longer than the file")
    values = np.zeros((count, width))
    if "bufferView" in accessor:
        values[:] = stored(accessor, count, width, component)
    if sparse := accessor.get("sparse"):
        rows = stored(sparse["indices"], sparse["count"], 1, sparse["indices"]["componentType"])
        values[rows.ravel()] = stored(sparse["values"], sparse["count"], width, component)
    if accessor.get("normalized"):
        return np.maximum(values / np.iinfo(COMPONENTS[component]).max, -1)
    return values


def _triangles(corners: np.ndarray, mode: int) -> np.ndarray:
    """Points and lines have none."""
    if mode == TRIANGLES:
        return corners.reshape(-1, 3)
    steps = np.arange(max(0, len(corners) - 2) * (mode in (STRIP, FAN)))
    if mode == FAN:
        return corners[np.stack([steps + 1, steps + 2, 0 * steps], axis=1)]
    return corners[np.stack([steps, steps + 1 + steps % 2, steps + 2 - steps % 2], axis=1)]
