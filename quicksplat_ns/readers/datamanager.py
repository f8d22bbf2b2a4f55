"""Nerfstudio's data manager, giving a Capture. `ns-train` and the Python call both use it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import torch
from nerfstudio.data.datamanagers.full_images_datamanager import (
    FullImageDatamanager,
    FullImageDatamanagerConfig,
)
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.dataparsers.scannetpp_dataparser import ScanNetppDataParserConfig

from quicksplat_ns import backend
from quicksplat_ns.capture import Capture, Points, Similarity, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.agreement import require_agreement
from quicksplat_ns.readers.cameras import from_nerfstudio
from quicksplat_ns.readers.dataset import PinholeDataset
from quicksplat_ns.readers.frames import require_no_stray_camera
from quicksplat_ns.readers.keyframes import keyframes, subset
from quicksplat_ns.readers.parser import CaptureParser, input_to_parser
from quicksplat_ns.readers.summary import summarise
from quicksplat_ns.stereo.scale import ENOUGH_POINTS

EXTENDED = NerfstudioDataParserConfig, ColmapDataParserConfig, ScanNetppDataParserConfig
MOST_HELD_OUT = 400  # photos: Nerfstudio keeps them all in memory


class CaptureDataManager(FullImageDatamanager):
    """Opens no photo until one is asked for.

    Three frames meet here: the input's; the world, which is the input's with its origin moved to
    the middle of the training cameras; and the parser's, which Nerfstudio's commands use.
    """

    train_dataparser_outputs: DataparserOutputs

    def __init__(
        self,
        config: FullImageDatamanagerConfig,
        saved_photos: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """`saved_photos` are the `photo_names` of an earlier run, to take in place of keyframes."""
        self.saved_photos = saved_photos
        parser = config.dataparser
        if type(parser) in EXTENDED:
            parser = replace(parser, _target=CaptureParser)
        super().__init__(replace(config, dataparser=parser, cache_images="cpu"), **kwargs)
        # Only held-out photos are ever cached. "gpu" means the device; "cpu" fails without CUDA.
        self.config.cache_images = "gpu"

        self.input_to_parser = input_to_parser(self.train_dataparser_outputs)
        centres = self.train_dataset.cameras.camera_to_worlds[:, :3, 3].double()
        origin = self.input_to_parser.inverse().apply(centres).mean(dim=0)
        self.input_to_world = Similarity.of(shift=-origin.numpy())
        self.parser_to_world = self.input_to_world @ self.input_to_parser.inverse()

    def create_train_dataset(self) -> PinholeDataset:
        outputs = self.train_dataparser_outputs
        self.offered = outputs.image_filenames
        # Names start at the folder that holds all the photos, so that the capture may be moved.
        folder = os.path.commonpath([photo.parent for photo in self.offered])
        names = [photo.relative_to(folder).as_posix() for photo in self.offered]
        chosen = keyframes(outputs) if self.saved_photos is None else self._saved_among(names)
        self.photo_names = [names[index] for index in chosen]
        self.train_dataparser_outputs = outputs = subset(outputs, chosen)
        return PinholeDataset(outputs, self.config.camera_res_scale_factor)

    def _saved_among(self, names: list[str]) -> list[int]:
        # Copying a capture between systems can change the form of its accents.
        places = {normalize("NFC", name): index for index, name in enumerate(names)}
        try:
            return [places[normalize("NFC", name)] for name in self.saved_photos or ()]
        except KeyError as error:
            raise QuickSplatError(
                f"The saved run was not made from this capture: it used {error.args[0]}, which is "
                f"not a training photo of {self.get_datapath()}. Give it the same capture and the "
                "same split, or start a new run."
            ) from error

    def create_eval_dataset(self) -> PinholeDataset:
        outputs = self.dataparser.get_dataparser_outputs(split=self.test_split)
        self.held_out = outputs.image_filenames
        count = len(self.held_out)
        outputs = subset(outputs, list(range(0, count, (count - 1) // MOST_HELD_OUT + 1 or 1)))
        return PinholeDataset(outputs, self.config.camera_res_scale_factor)

    def summary(self) -> str:
        """Which photos, points, masks and depth are used, and what is left out."""
        why = "too like a sharper one" if self.saved_photos is None else "not in the saved run"
        return summarise(self.dataparser, self.train_dataset, self.offered, self.held_out, why)

    def capture(self, announce: bool = True) -> Capture:
        """All that a reconstruction may see, on the CPU. The summary is printed first."""
        if announce:
            print(self.summary(), flush=True)
        metadata, dataset = self.train_dataparser_outputs.metadata, self.train_dataset
        positions = self.parser_to_world.apply(metadata.get("points3D_xyz", torch.empty(0, 3)))
        colours = metadata.get("points3D_rgb", torch.empty(0, 3)) / 255
        centres = dataset.cameras.camera_to_worlds[:, :3, 3].numpy()
        require_no_stray_camera(centres, dataset.image_filenames, len(positions) >= ENOUGH_POINTS)
        views = self.training_views()
        if views.masks is not None and not views.masks.any():
            raise QuickSplatError(
                f"The masks of {self.get_datapath()} hide every pixel. Make white what counts."
            )
        depth = dataset.depth_maps(views)
        capture = Capture(views, Points(positions, colours), depth, self.input_to_world)
        require_agreement(capture, self.get_datapath(), self.device)
        return capture

    def training_views(self) -> Views:
        return self._views(self.train_dataset)

    def held_out_views(self) -> Views:
        self.require_held_out()
        return self._views(self.eval_dataset)

    def require_held_out(self) -> None:
        if not len(self.eval_dataset):
            raise QuickSplatError(
                f"No photo of {self.get_datapath()} is held out. Name some in test_filenames, "
                "or run with `nerfstudio-data --eval-mode interval`."
            )

    def _views(self, dataset: PinholeDataset) -> Views:
        return dataset.views(from_nerfstudio(dataset.cameras).moved(self.parser_to_world))

    def get_train_rays_per_batch(self) -> int:
        cameras = self.train_dataset.cameras
        return int(cameras.width[0] * cameras.height[0])


def load_capture(path: str | Path) -> Capture:
    """The training photos, points and depth of a `transforms.json`, COLMAP or ScanNet++ folder.

    The split is that of `ns-train`: the one that the capture names, or else a tenth held out.
    """
    config = FullImageDatamanagerConfig(data=Path(path))
    return CaptureDataManager(config, device=backend.default_device()).capture(announce=False)


def load_held_out(path: str | Path) -> Views:
    """The photos that `load_capture` leaves out, in the same world."""
    return CaptureDataManager(FullImageDatamanagerConfig(data=Path(path))).held_out_views()
