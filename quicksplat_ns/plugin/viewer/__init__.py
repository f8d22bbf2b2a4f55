"""What we add to Nerfstudio's viewer, during `ns-train` and in `ns-viewer`."""

from quicksplat_ns.plugin.viewer.page import Page

__all__ = ["Page"]
