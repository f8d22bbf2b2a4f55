"""Our controls on the viewer's page, and its life beside a run."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from nerfstudio.viewer.export_panel import get_crop_string
from nerfstudio.viewer.render_state_machine import RenderAction, RenderStateMachine
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from torch import Tensor
from viser import ClientHandle, GuiEvent, ScenePointerEvent, ViserServer

from quicksplat_ns.errors import QuickSplatError
from quicksplat_ns.plugin.console import CONSOLE
from quicksplat_ns.plugin.outputs import Look
from quicksplat_ns.plugin.patches import LOOPBACK, let_senders_take_turns
from quicksplat_ns.plugin.viewer import stock_panel
from quicksplat_ns.plugin.viewer.exports import Exports, download
from quicksplat_ns.plugin.viewer.framing import ceiling_cut, from_above, from_photo
from quicksplat_ns.plugin.viewer.ruler import Ruler
from quicksplat_ns.plugin.viewer.shapes import DISKS, KINDS, PARSER_TO_PAGE, Shapes

TURN = 0.05  # seconds for a page's thread to take the lock before the next step does
NOTICE = 6000  # milliseconds for which a message is shown
GPU_WIDTH = 1920  # of a still image. The stock 512 suits a CPU.


class Page(ViewerControl):
    """The viewer finds this on the pipeline, and sets it up."""

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        let_senders_take_turns()
        self.model, self.panel = viewer.pipeline.model, viewer.control_panel
        self.lock = viewer.train_lock
        saved = None if viewer.trainer else viewer.log_filename.with_name("mesh.ply")
        self.shapes = Shapes(viewer.pipeline, self.server.scene, saved)
        self.below = math.inf
        self.shown: object = None  # the controls' values when the shapes were last sent

        self._add_controls()
        if viewer.trainer is None:
            viewer.pause_train.visible = False
        self.model.look = self._look
        if self.model.device.type == "cuda":
            stock_panel.set_width(viewer, GPU_WIDTH)
        self.server.on_client_connect(self._look_from_photo)
        _print_ways_in(self.server)

    def _add_controls(self) -> None:
        gui = self.server.gui
        control_tab, export_tab = stock_panel.take_over_tabs(self.viewer)
        with export_tab:
            self.exports = Exports(self.viewer)
        with control_tab, gui.add_folder("Room", order=-2):
            self.kind = gui.add_dropdown("Show", KINDS)
            self.no_ceiling = gui.add_checkbox("Hide the ceiling", False)
            gui.add_button("Look from above").on_click(self._look_from_above)
            hint = "Downloads what is in the crop box, in the frame and units of the input."
            gui.add_button("Save the mesh", hint=hint).on_click(self._save)
        with control_tab, gui.add_folder("Ruler", order=-1):
            self.ruler = Ruler(self.server, self.shapes, self._pick, self.exports)
        self.exports.show_commands()
        for control in (self.kind, self.no_ceiling):
            control.on_update(lambda _: self._changed())
        stock_panel.on_crop_change(self.viewer, self._changed)

    def show_step(self, step: int) -> None:
        """Has every open page show the scene as it now is."""
        self.viewer.update_step(step)
        self._refresh(new_scene=True)
        for page in list(self.viewer.render_statemachines.values()):
            page.action(RenderAction("step", self.viewer.get_camera_state(page.client)))
            time.sleep(TURN)

    def stop(self) -> None:
        """Waits for the pages' threads: the interpreter aborts if it exits with one in torch."""
        self.viewer.ready = False
        for thread in threading.enumerate():
            if isinstance(thread, RenderStateMachine):
                thread.running = False
                thread.join()

    def _look(self) -> Look:
        """For the model's next image."""
        panel = self.panel
        shown = [panel.output_render] + [panel.split_output_render] * panel.split
        return Look(shown, self.below if self.kind.value == DISKS else -math.inf)

    def _cut(self) -> Look:
        return Look(below=self.below, box=self.panel.crop_obb if self.panel.crop_viewport else None)

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        """Kernels run from one thread at a time. What cannot be done is said on the page."""
        with self.lock, torch.no_grad():
            try:
                yield
            except QuickSplatError as fault:
                for client in self.server.get_clients().values():
                    client.add_notification("QuickSplat", str(fault), auto_close=NOTICE)

    def _changed(self) -> None:
        self.exports.show_commands()
        self.ruler.show_command()
        self._refresh()
        stock_panel.render_again(self.viewer, with_depth=self.kind.value == DISKS)

    def _refresh(self, new_scene: bool = False) -> None:
        with self._between_steps():
            # Dragging the crop box queues many calls. The first to get here serves them all.
            crop = get_crop_string(self.panel.crop_obb, self.panel.crop_viewport)
            wanted = self.kind.value, self.no_ceiling.value, crop
            if new_scene or wanted != self.shown:
                self.shown, scene = wanted, self.model.scene
                self.below = ceiling_cut(scene) if scene and self.no_ceiling.value else math.inf
                self.shapes.show(self.kind.value, self._cut())

    def _pick(self, click: ScenePointerEvent) -> Tensor | None:
        with self._between_steps():
            to_working = self.shapes.to_page.inverse()
            origin = to_working.apply(torch.tensor(click.ray_origin))
            direction = to_working.turn(torch.tensor(click.ray_direction))
            return self.shapes.hit(origin, direction / direction.norm(), self._cut())
        return None

    def _save(self, event: GuiEvent) -> None:
        assert event.client is not None
        with self._between_steps():
            mesh = self.shapes.mesh(replace(self._cut(), below=math.inf))
            download(mesh.moved(self.shapes.scene().input_to_world.inverse()), event.client)

    def _look_from_photo(self, client: ClientHandle) -> None:
        """The stock view looks down at the middle of the cameras, where there is often nothing."""
        view = from_photo(self.viewer.pipeline.datamanager.train_dataset.cameras)
        _move(client, PARSER_TO_PAGE.apply(view))

    def _look_from_above(self, event: GuiEvent) -> None:
        assert event.client is not None
        with self._between_steps():
            view, to_page = from_above(self.shapes.scene()), self.shapes.to_page
            _move(event.client, to_page.apply(view), to_page.turn(torch.tensor([0.0, 0, 1])))
            self.no_ceiling.value = True


def _move(client: ClientHandle, view: Tensor, up: Tensor | None = None) -> None:
    with client.atomic():
        if up is not None:
            client.camera.up_direction = up.numpy()
        client.camera.position, client.camera.look_at = view.double().numpy()


def _print_ways_in(server: ViserServer) -> None:
    host, port = server.get_host(), server.get_port()
    near = LOOPBACK if host == "0.0.0.0" else host
    CONSOLE.print(f"Viewer: http://{near}:{port}")
    if host != LOOPBACK:
        CONSOLE.print(f"  It listens on {host} with no login: all who reach that can use it.")
    CONSOLE.print(f"  Over SSH: run `ssh -L {port}:{near}:{port} THIS_HOST` on your own machine.")
    CONSOLE.print(
        f"  From Docker: give `docker run` -p 127.0.0.1:{port}:{port}, "
        "and this command --viewer.websocket-host 0.0.0.0"
    )
