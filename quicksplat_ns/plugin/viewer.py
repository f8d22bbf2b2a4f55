"""What we add to Nerfstudio's viewer."""

import threading
import time

from nerfstudio.cameras.cameras import Cameras as ParserCameras
from nerfstudio.viewer.render_state_machine import RenderAction, RenderStateMachine
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle

STEP_AHEAD = 0.05  # in the parser's unit: past the thumbnail of that photo
TURN = 0.05  # seconds for a page's thread to take the lock before the next step does


class FirstView(ViewerControl):
    """Opens each page on the view of the middle photo.

    The stock view looks down at the middle of the cameras, where a room often has no surface.
    """

    def __init__(self, cameras: ParserCameras) -> None:
        pose = cameras.camera_to_worlds[len(cameras) // 2].cpu().numpy()
        backward, centre = pose[:, 2], pose[:, 3]
        self.position = VISER_NERFSTUDIO_SCALE_RATIO * (centre - STEP_AHEAD * backward)
        self.target = VISER_NERFSTUDIO_SCALE_RATIO * (centre - backward)

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        viewer.viser_server.on_client_connect(self._move)

    def _move(self, client: ClientHandle) -> None:
        with client.atomic():
            client.camera.position = self.position
            client.camera.look_at = self.target


def show_step(viewer: Viewer, step: int) -> None:
    """Has every open page render the scene as it now is."""
    viewer.update_step(step)
    for page in list(viewer.render_statemachines.values()):
        page.action(RenderAction("step", viewer.get_camera_state(page.client)))
        time.sleep(TURN)


def stop_rendering(viewer: Viewer) -> None:
    """Waits for the pages' threads: the interpreter aborts if it exits while one is in torch."""
    viewer.ready = False
    for thread in threading.enumerate():
        if isinstance(thread, RenderStateMachine):
            thread.running = False
            thread.join()
