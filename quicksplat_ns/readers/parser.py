"""Nerfstudio's parser, for every format and without its limits."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.nerfstudio_dataparser import (
    Nerfstudio,
    NerfstudioDataParserConfig,
)
from nerfstudio.utils.rich_utils import CONSOLE

from quicksplat_ns.capture import Similarity
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.clouds import is_rounded, without_strays
from quicksplat_ns.readers.formats import list_capture
from quicksplat_ns.readers.frames import checked_frames
from quicksplat_ns.readers.listing import Cloud, Frame, options_as, reading

OFF_CENTRE = 1000  # times the extent of the cameras


class CaptureParser(Nerfstudio):
    """Gives the frame and the split that the stock parsers give, but never prompts or writes.

    The stock code rounds poses to float32 before it centres them, and wants masks, depth and a
    camera model on all frames or none. So it is shown recentred poses alone, and the rest is added
    to its result. There a frame with no mask or depth has None, and the transform starts from the
    input's frame.
    """

    def __init__(self, config: DataParserConfig) -> None:
        super().__init__(options_as(NerfstudioDataParserConfig, config))
        with CONSOLE.capture():
            self.listing = list_capture(config)
        self.frames = checked_frames(self.listing)
        self.poses = np.array([frame["transform_matrix"] for frame in self.frames])
        centres = self.listing.input_to_listed.inverse().apply(torch.tensor(self.poses[:, :3, 3]))
        self.cloud = without_strays(self.listing.cloud, centres.numpy())
        if is_rounded(self.cloud, centres.numpy()):
            note = f"the points of {self.cloud.source}, which float32 has rounded: save doubles"
            left_out = *self.listing.left_out, note
            self.cloud = Cloud.empty()
            self.listing = replace(self.listing, cloud=self.cloud, left_out=left_out)

    def _generate_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        listing = self.listing
        origin = self.poses[:, :3, 3].mean(axis=0)
        if self.config.center_method == "none":
            if np.abs(origin).max() > OFF_CENTRE * np.ptp(self.poses[:, :3, 3], axis=0).max():
                raise QuickSplatError(
                    f"The cameras of {listing.source} are too far from the origin to be held in "
                    "float32. Leave out `--center-method none`."
                )
            origin = np.zeros(3)
        outputs = self._parse_about(origin, split)
        if split == "train" and len(outputs.image_filenames) < 2:
            raise QuickSplatError(
                f"{listing.source} leaves fewer than two photos to work from. Hold fewer out."
            )

        by_photo = {Path(frame["file_path"]): frame for frame in self.frames}
        frames = [by_photo[photo] for photo in outputs.image_filenames]
        # With `--orientation-method pca`, the stock poses can disagree with the stock transform.
        to_parser = input_to_parser(outputs) @ listing.input_to_listed.inverse()
        poses = to_parser.matrix[:3] @ np.reshape(
            [f["transform_matrix"] for f in frames], (-1, 4, 4)
        )
        poses[:, :, :3] /= to_parser.scale
        outputs.cameras.camera_to_worlds = torch.from_numpy(poses).float()
        kinds = torch.tensor([frame["camera_type"] for frame in frames], dtype=torch.long)
        outputs.cameras.camera_type = kinds[:, None]
        outputs.mask_filenames = _paths(frames, "mask_path")
        outputs.metadata |= {
            "depth_filenames": _paths(frames, "depth_file_path"),
            "downscale_factor": self.config.downscale_factor or 1,
        }
        if split == "train":
            positions = input_to_parser(outputs).apply(torch.from_numpy(self.cloud.positions))
            outputs.metadata["points3D_xyz"] = positions.float()
            outputs.metadata["points3D_rgb"] = torch.from_numpy(self.cloud.colours)
        return outputs

    def _parse_about(self, origin: np.ndarray, split: str) -> DataparserOutputs:
        recentre = Similarity.of(shift=-origin)
        frames = [
            {key: frame[key] for key in frame.keys() - {"mask_path", "depth_file_path"}}
            | {"transform_matrix": pose.tolist()}
            for frame, pose in zip(self.frames, recentre.matrix @ self.poses, strict=True)
        ]
        # The stock code takes its input from a file alone, and logs every index of a named split.
        with tempfile.TemporaryDirectory() as folder, CONSOLE.capture():
            path = Path(folder) / "transforms.json"
            path.write_text(json.dumps(self.listing.shared | {"frames": frames}))
            config = replace(self.config, data=path, downscale_factor=1, load_3D_points=False)
            with reading(self.listing.source):
                outputs = Nerfstudio(config).get_dataparser_outputs(split)
        input_to_shown = torch.tensor((recentre @ self.listing.input_to_listed).matrix)
        outputs.dataparser_transform = outputs.dataparser_transform.double() @ input_to_shown
        return outputs


def input_to_parser(outputs: DataparserOutputs) -> Similarity:
    """From the user's frame to Nerfstudio's, in which its viewer and camera paths work."""
    matrix = np.eye(4)
    matrix[:3] = outputs.dataparser_transform[:3].double().numpy() * outputs.dataparser_scale
    return Similarity(matrix)


def _paths(frames: list[Frame], key: str) -> list[Path | None] | None:
    paths = [Path(frame[key]) if key in frame else None for frame in frames]
    return paths if any(paths) else None
