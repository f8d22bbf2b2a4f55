"""Our changes to the stock controls of a page that shows one of our runs.

They have no public handles, so this leans on Nerfstudio 1.1.5 and the viser that it pins.
"""

from collections.abc import Callable
from functools import partial

from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerElement
from viser import GuiTabGroupHandle, GuiTabHandle, Icon


def take_over_tabs(viewer: Viewer) -> tuple[GuiTabHandle, GuiTabHandle]:
    """The Control tab, and an empty Export tab: the stock one says that we have no mesh."""
    root = viewer.viser_server.gui._container_handle_from_id["root"]
    (tabs,) = [part for part in root._children.values() if isinstance(part, GuiTabGroupHandle)]
    control, _, export = tabs._tabs
    export.remove()
    for pace in (viewer.control_panel._train_speed, viewer.control_panel._train_util):
        pace.set_hidden(True)  # they share out time between steps far shorter than ours
    return control, tabs.add_tab("Export", Icon.PACKAGE_EXPORT)


def on_crop_change(viewer: Viewer, changed: Callable[[], None]) -> None:
    """Extends their hooks. Given two callbacks, a viser handle may call the last one twice."""

    def hook(stock: Callable[[ViewerElement], None], element: ViewerElement) -> None:
        stock(element)
        changed()

    panel = viewer.control_panel
    for part in (panel._crop_viewport, panel._crop_center, panel._crop_scale, panel._crop_rot):
        part.cb_hook = partial(hook, part.cb_hook)


def set_width(viewer: Viewer, pixels: int) -> None:
    viewer.control_panel._max_res.value = pixels


def render_again(viewer: Viewer, with_depth: bool) -> None:
    """An image with depth hides the shapes behind it, even where it is empty."""
    viewer.control_panel._layer_depth.value = with_depth and viewer.config.default_composite_depth
    viewer._trigger_rerender()
