"""Exports as PLY, OBJ or binary glTF, with vertex colours or a texture."""

from __future__ import annotations

import io
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from quicksplat_ns.files import write_together
from quicksplat_ns.mesh.files import needs_doubles, ply_parts
from quicksplat_ns.mesh.texture import Texture
from quicksplat_ns.mesh.triangles import Mesh

_PNG = {"format": "png", "compress_level": 1}  # beside a mesh: not every reader has JPEG
_JPEG = {"format": "jpeg", "quality": 95, "subsampling": 0}  # coarser colour would cross gutters
_DIGITS = 7  # in an OBJ, counted from the mesh's extent
_LINES_AT_ONCE = 100_000
# glTF's names for things
_COMPONENTS = {"float32": 5126, "uint32": 5125}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_SAMPLER = {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}  # smooth, clamped
_UNLIT = "KHR_materials_unlit"


def write_export(mesh: Mesh, texture: Texture | None, path: Path) -> list[Path]:
    """Writes a mesh on the CPU in the format of the path's suffix, and gives all the files."""
    # Named after the format too, so that an export in another leaves it alone.
    image = path.with_name(f"{path.stem}_{path.suffix[1:]}.png")
    files = {}
    if texture is not None and path.suffix != ".glb":
        files[image] = [_encoded(texture, _PNG)]
    if path.suffix == ".glb":
        files[path] = _glb_parts(mesh, texture)
    elif path.suffix == ".ply":
        files[path] = ply_parts(mesh, (image.name, texture.from_below()) if texture else None)
    elif texture is None:
        files[path] = _obj_parts(mesh)
    else:
        material = path.with_suffix(".mtl")
        files[material] = [f"newmtl photos\nKd 1 1 1\nKs 0 0 0\nmap_Kd {image.name}\n".encode()]
        files[path] = [f"mtllib {material.name}\n".encode(), *_obj_parts(mesh, texture)]
    write_together(files)
    return list(files)


def _encoded(texture: Texture, options: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(texture.image.numpy()).save(buffer, **options)
    return buffer.getvalue()


def _obj_parts(mesh: Mesh, texture: Texture | None = None) -> list[bytes]:
    vertices, faces = mesh.vertices.numpy(), mesh.faces.numpy() + 1
    decimals = max(0, _DIGITS - int(np.log10(np.ptp(vertices, axis=0).max())))
    position = "v" + f" %.{decimals}f" * 3
    if texture is None:
        coloured = np.hstack([vertices, mesh.colours.numpy() / 255])
        return _lines(position + " %.4f" * 3, coloured) + _lines("f %d %d %d", faces)
    places, corners = _distinct_places(mesh, texture)
    return [
        *_lines(position, vertices),
        *_lines("vt %.7f %.7f", texture.from_below().reshape(-1, 2)[places]),
        b"usemtl photos\n",
        *_lines("f %d/%d %d/%d %d/%d", np.dstack([faces, corners + 1])),
    ]


def _lines(line: str, rows: np.ndarray) -> list[bytes]:
    runs = (rows[first : first + _LINES_AT_ONCE] for first in range(0, len(rows), _LINES_AT_ONCE))
    return [(f"{line}\n" * len(run) % tuple(run.ravel().tolist())).encode() for run in runs]


def _distinct_places(mesh: Mesh, texture: Texture) -> tuple[np.ndarray, np.ndarray]:
    """A vertex has a place in each chart. Gives a corner at each place, and the places [F, 3]."""
    keys = texture.charts[:, None] * len(mesh.vertices) + mesh.faces
    _, firsts, corners = np.unique(keys.numpy().ravel(), return_index=True, return_inverse=True)
    return firsts, corners.reshape(-1, 3)


def _glb_parts(mesh: Mesh, texture: Texture | None) -> list[bytes]:
    """Not by trimesh, which would round linear colours to 8 bits and lower the JPEG's quality."""
    # Vertices are float32, but the node's translation is JSON, which holds any coordinates.
    origin = mesh.vertices.mean(dim=0).round() if needs_doubles(mesh) else torch.zeros(3)
    vertices, faces = (mesh.vertices - origin).float().numpy(), mesh.faces.numpy()
    surface: dict[str, Any] = {"metallicFactor": 0}
    if texture is None:
        attributes = {"POSITION": vertices, "COLOR_0": _linear(mesh.colours.numpy())}
    else:
        places, corners = _distinct_places(mesh, texture)
        flat = texture.corners.numpy().reshape(-1, 2)
        attributes = {"POSITION": vertices[faces.ravel()[places]], "TEXCOORD_0": flat[places]}
        faces, surface["baseColorTexture"] = corners, {"index": 0}

    arrays = [*attributes.values(), faces.astype(np.uint32).reshape(-1, 1)]
    blobs = [array.tobytes() for array in arrays] + ([_encoded(texture, _JPEG)] if texture else [])
    views = [
        {"buffer": 0, "byteOffset": sum(map(len, blobs[:index])), "byteLength": len(blob)}
        for index, blob in enumerate(blobs)
    ]
    for view, array in zip(views, arrays, strict=False):
        view["target"] = _INDEX_DATA if array is arrays[-1] else _VERTEX_DATA
    primitive = {
        "attributes": {name: index for index, name in enumerate(attributes)},
        "indices": len(attributes),
        "material": 0,
    }
    tree = {
        "asset": {"version": "2.0", "generator": "quicksplat-ns"},
        "extensionsUsed": [_UNLIT],  # the photos' light is already in the colours
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "mesh", "mesh": 0, "translation": origin.tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"pbrMetallicRoughness": surface, "extensions": {_UNLIT: {}}}],
        "accessors": [_accessor(index, array) for index, array in enumerate(arrays)],
        "bufferViews": views,
        "buffers": [{"byteLength": sum(map(len, blobs))}],
    }
    if texture is not None:
        tree["images"] = [{"bufferView": len(arrays), "mimeType": "image/jpeg"}]
        tree["samplers"], tree["textures"] = [_SAMPLER], [{"source": 0, "sampler": 0}]
    chunks = _chunk(b"JSON", json.dumps(tree).encode(), b" ") + _chunk(
        b"BIN\0", b"".join(blobs), b"\0"
    )
    return [struct.pack("<4sII", b"glTF", 2, 12 + sum(map(len, chunks))), *chunks]


def _accessor(view: int, array: np.ndarray) -> dict[str, Any]:
    return {
        "bufferView": view,
        "componentType": _COMPONENTS[array.dtype.name],
        "count": len(array),
        "type": "SCALAR" if array.shape[1] == 1 else f"VEC{array.shape[1]}",
        "min": array.min(axis=0).tolist(),
        "max": array.max(axis=0).tolist(),
    }


def _chunk(kind: bytes, content: bytes, filler: bytes) -> list[bytes]:
    padding = filler * (-len(content) % 4)
    return [struct.pack("<I4s", len(content) + len(padding), kind), content, padding]


def _linear(colours: np.ndarray) -> np.ndarray:
    """glTF's vertex colours are proportional to light, where ours are sRGB bytes."""
    level = colours / 255
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)
