"""Nerfstudio's parser, for either format and without its limits."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import (
    Nerfstudio,
    NerfstudioDataParserConfig,
)
from nerfstudio.utils.rich_utils import CONSOLE

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.listing import list_capture, options_as, reading


class CaptureParser(Nerfstudio):
    """Gives the frame and the split that the stock parsers give, but never prompts or writes.

    The stock code rounds poses to float32 before it centres them, and wants masks and depth on all
    frames or none. So it is shown recentred poses alone, and the rest is added to its result. There
    a frame with no mask or depth has None, and the transform starts from the input's frame.
    """

    def __init__(self, config: NerfstudioDataParserConfig | ColmapDataParserConfig) -> None:
        super().__init__(options_as(NerfstudioDataParserConfig, config))
        with CONSOLE.capture():
            self.listing = list_capture(config)
        self.poses = self._checked_poses()

    def _generate_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        listing = self.listing
        origin = self.poses[:, :3, 3].mean(axis=0) * (self.config.center_method != "none")
        outputs = self._parse_about(origin, split)
        if split == "train" and len(outputs.image_filenames) < 2:
            raise QuickSplatError(f"{listing.source} leaves fewer than two photos to work from.")

        recentre = Similarity.of(shift=-origin) @ listing.input_to_listed
        outputs.dataparser_transform = outputs.dataparser_transform.double() @ torch.tensor(
            recentre.matrix
        )
        by_photo = {Path(frame["file_path"]): frame for frame in listing.frames}
        frames = [by_photo[photo] for photo in outputs.image_filenames]
        outputs.mask_filenames = _paths(frames, "mask_path")
        outputs.metadata |= {
            "depth_filenames": _paths(frames, "depth_file_path"),
            "downscale_factor": self.config.downscale_factor or 1,
            "points3D_xyz": input_to_parser(outputs).apply(torch.tensor(listing.points)).float(),
            "points3D_rgb": torch.tensor(listing.colours),
        }
        return outputs

    def _checked_poses(self) -> np.ndarray:
        """Camera-to-world matrices [V, 4, 4] in float64."""
        source, frames = self.listing.source, self.listing.frames
        if len(frames) < 2:
            raise QuickSplatError(f"{source} has fewer than two photos with poses.")
        poses = np.tile(np.eye(4), (len(frames), 1, 1))
        with reading(source):
            for pose, frame in zip(poses, frames, strict=True):
                pose[:3] = np.array(frame["transform_matrix"], np.float64)[:3]
                if not np.isfinite(pose).all():
                    raise QuickSplatError(f"The pose of {frame['file_path']} is not finite.")
        if not np.ptp(poses[:, :3, 3], axis=0).any():
            raise QuickSplatError(
                f"All cameras in {source} have the same position. Walk about while you capture."
            )
        return poses

    def _parse_about(self, origin: np.ndarray, split: str) -> DataparserOutputs:
        poses = Similarity.of(shift=-origin).matrix @ self.poses
        frames = [
            {key: frame[key] for key in frame.keys() - {"mask_path", "depth_file_path"}}
            | {"transform_matrix": pose.tolist()}
            for frame, pose in zip(self.listing.frames, poses, strict=True)
        ]
        # The stock code takes its input from a file alone, and logs every index of a named split.
        with tempfile.TemporaryDirectory() as folder, CONSOLE.capture():
            path = Path(folder) / "transforms.json"
            path.write_text(json.dumps(self.listing.shared | {"frames": frames}))
            config = replace(self.config, data=path, downscale_factor=1, load_3D_points=False)
            with reading(self.listing.source):
                return Nerfstudio(config).get_dataparser_outputs(split)


def input_to_parser(outputs: DataparserOutputs) -> Similarity:
    """From the user's frame to Nerfstudio's, in which its viewer and camera paths work."""
    matrix = np.eye(4)
    matrix[:3] = outputs.dataparser_transform[:3].double().numpy() * outputs.dataparser_scale
    return Similarity(matrix)


def _paths(frames: list[dict[str, Any]], key: str) -> list[Path | None] | None:
    paths = [Path(frame[key]) if key in frame else None for frame in frames]
    return paths if any(paths) else None
