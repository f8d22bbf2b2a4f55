"""One split's photos, masks and depth, undistorted and at the working size."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset

from quicksplat_ns.capture import Cameras, DepthMaps, Views
from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.readers.images import read_depth, read_mask, read_photo, resize_depth
from quicksplat_ns.readers.lens import lenses_of

DECODING_THREADS = 8  # each holds one photo at full size


class PinholeDataset(InputDataset):
    """Its cameras fit its images from the start, so all of Nerfstudio's commands see the same."""

    def __init__(
        self,
        dataparser_outputs: DataparserOutputs,
        scale_factor: float = 1.0,
        most_pixels: int | None = None,
    ) -> None:
        outputs = dataparser_outputs
        super().__init__(outputs)
        scale = scale_factor / outputs.metadata.get("downscale_factor", 1)
        self.lenses = lenses_of(outputs.cameras, scale, most_pixels)
        self.mask_filenames = outputs.mask_filenames
        for lens, path in zip(self.lenses, self.image_filenames, strict=True):
            if not lens.supported:
                raise QuickSplatError(
                    f"The {lens.kind.name.lower()} camera of {path} is not supported. "
                    "Use pinhole cameras (with k1, k2, k3, p1 and p2 at most) or fisheye ones."
                )
        rows = [(*lens.pinhole, *lens.size) for lens in self.lenses]
        fx, fy, cx, cy, width, height = torch.tensor(rows).view(-1, 6).split(1, dim=1)
        poses = outputs.cameras.camera_to_worlds
        self.cameras = ParserCameras(poses, fx, fy, cx, cy, width.long(), height.long())

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        """Nerfstudio's batch: `image` [H, W, 3] and, if any pixel is masked, `mask` [H, W, 1]."""
        lens = self.lenses[image_idx]
        photo, opaque = read_photo(self.image_filenames[image_idx], lens.photo_size, lens.size)
        image = torch.from_numpy(lens.straighten(photo, cv2.INTER_CUBIC))
        data = {"image_idx": image_idx, "image": image if image_type == "uint8" else image / 255}

        mask = np.ones(photo.shape[:2], bool) if opaque is None else opaque
        paths = self.mask_filenames
        if paths and paths[image_idx]:
            mask = mask & read_mask(paths[image_idx], lens.size)
        mask = lens.straighten_mask(mask)
        if not mask.all():
            data["mask"] = torch.from_numpy(mask[..., None])
        return data

    def views(self, cameras: Cameras, rows: slice = slice(None)) -> Views:
        """Those photos, each in the top left corner of the canvas of their `cameras`."""
        chosen = range(len(self))[rows]
        shape = len(chosen), cameras.height, cameras.width
        photos = torch.zeros(*shape, 3, dtype=torch.uint8)
        masks = torch.zeros(shape, dtype=torch.bool)

        def paste(index: int) -> None:
            data = self.get_data(chosen[index], "uint8")
            height, width = data["image"].shape[:2]
            photos[index, :height, :width] = data["image"]
            masks[index, :height, :width] = data["mask"][..., 0] if "mask" in data else True

        _in_parallel(paste, len(chosen))
        return Views(cameras, photos, None if masks.all() else masks)

    def depth_maps(self, views: Views) -> DepthMaps | None:
        """The user's depth in the input's unit, as fine as the first map, less masked pixels."""
        paths = self.metadata.get("depth_filenames")
        if not any(paths or ()):
            return None
        cameras = views.cameras
        path, lens = next(pair for pair in zip(paths, self.lenses, strict=True) if pair[0])
        fineness = min(1.0, read_depth(path, lens.size).shape[1] / lens.size[0])
        size = round(cameras.width * fineness), round(cameras.height * fineness)
        maps = np.zeros((len(self), size[1], size[0]), np.float32)

        def paste(index: int) -> None:
            path, lens = paths[index], self.lenses[index]
            if path is None:
                return
            depth = resize_depth(read_depth(path, lens.size), lens.size)
            canvas = np.zeros((cameras.height, cameras.width), np.float32)
            canvas[: lens.size[1], : lens.size[0]] = lens.straighten(depth, cv2.INTER_NEAREST)
            if views.masks is not None:
                canvas *= views.masks[index].numpy()
            maps[index] = resize_depth(canvas, size) * self.metadata["depth_unit_scale_factor"]

        _in_parallel(paste, len(self))
        return DepthMaps.certain(cameras.resized(*size), torch.from_numpy(maps))


def _in_parallel(job: Callable[[int], None], count: int) -> None:
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        list(pool.map(job, range(count)))  # the first fault cancels the rest
