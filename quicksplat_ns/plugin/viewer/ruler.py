"""Measures between two points that the user clicks on."""

from collections.abc import Callable
from functools import partial

import trimesh
from torch import Tensor
from viser import GuiEvent, SceneNodeHandle, ScenePointerEvent, ViserServer

from quicksplat_ns.plugin.viewer.exports import Exports
from quicksplat_ns.plugin.viewer.shapes import Shapes

ENDS = "start", "end"
RADIUS = 0.012  # of the rod, in the working unit
COLOUR = 255, 211, 105


class Ruler:
    """Adds its controls to the open container. All pages share it."""

    def __init__(
        self,
        server: ViserServer,
        shapes: Shapes,
        pick: Callable[[ScenePointerEvent], Tensor | None],
        exports: Exports,
    ) -> None:
        """`pick` finds the point [3] of the working frame under a click."""
        self.server, self.shapes, self.pick, self.exports = server, shapes, pick, exports
        self.ends: dict[str, Tensor] = {}
        self.length = 0.0  # in the input's units
        self.nodes: list[SceneNodeHandle] = []

        for name in ENDS:
            server.gui.add_button(f"Place the {name}").on_click(partial(self._place, name))
        server.gui.add_button("Clear", color="gray").on_click(lambda _: self._clear())
        self.reading = server.gui.add_markdown("")
        hint = "What that length really is. It gives the command for a level mesh in metres."
        self.metres = server.gui.add_number("In metres", 0.0, min=0.0, step=0.001, hint=hint)
        self.metres.on_update(lambda _: self.show_command())
        self.command = server.gui.add_markdown("")

    def _place(self, name: str, event: GuiEvent) -> None:
        assert event.client is not None
        page = event.client.scene

        # The camera cannot be moved while a page takes clicks, so it takes one at a time.
        @page.on_pointer_event("click")
        def _(click: ScenePointerEvent) -> None:
            page.remove_pointer_callback()
            if (point := self.pick(click)) is None:
                self.reading.content = f"There is no surface there. Place the {name} again."
            else:
                self.ends[name] = point
                self._redraw()

        self.reading.content = f"Click on the {name}."

    def _clear(self) -> None:
        self.ends.clear()
        self._redraw()

    def _redraw(self) -> None:
        while self.nodes:
            self.nodes.pop().remove()
        page, to_page = self.server.scene, self.shapes.to_page
        radius, self.length = RADIUS * to_page.scale, 0.0
        places = {name: to_page.apply(end).numpy() for name, end in self.ends.items()}
        for name, place in places.items():
            self.nodes.append(
                page.add_icosphere(f"/ruler_{name}", 2 * radius, COLOUR, position=place)
            )
        if len(places) == len(ENDS):
            unit = self.shapes.scene().input_to_world.scale
            self.length = float((self.ends["end"] - self.ends["start"]).norm()) / unit
        if self.length > 0:
            start, end = places.values()
            rod = trimesh.creation.cylinder(radius, segment=(start, end))
            self.nodes += [
                page.add_mesh_simple("/ruler", rod.vertices, rod.faces, COLOUR),
                page.add_label("/ruler_length", f"{self.length:.4g}", position=(start + end) / 2),
            ]
        reading = f"Length: **{self.length:.4g}** in the input's units"
        self.reading.content = reading if self.length > 0 else ""
        self.show_command()

    def show_command(self) -> None:
        metres, length = self.metres.value, self.length
        known = metres > 0 and length > 0
        self.command.content = self.exports.level_command(length, metres) if known else ""
