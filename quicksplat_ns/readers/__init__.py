"""Files to a Capture, on Nerfstudio's parsers and data manager."""

from quicksplat_ns.readers.datamanager import CaptureDataManager, load_capture, load_held_out

__all__ = ["CaptureDataManager", "load_capture", "load_held_out"]
