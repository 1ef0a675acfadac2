"""Images of a hand and its object."""

from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rfa.visualization.canvas import Canvas

_MARKER_COLOR = np.array([1.0, 0.05, 0.05, 0.6], np.float32)
_MARKER_RADIUS = np.full(3, 0.017)
_MARKER_DEPTH = 0.4  # fraction of the distance from the camera to the joint, to avoid occlusion
_SKY = (0.9, 0.92, 0.95)


class View(NamedTuple):
    """A camera's viewpoint. A field that is None keeps the task's default.

    Attributes:
        target: The point that it looks at, (3,) m in the world frame.
        distance: m from that point.
        azimuth: Degrees about the vertical.
        elevation: Degrees. At -90 it looks straight down.
    """

    target: ArrayLike | None = None
    distance: float | None = None
    azimuth: float | None = None
    elevation: float | None = None


class Camera(Canvas):
    """Renders a model from one view, with a headlight and a plain skybox added."""

    def __init__(self, spec: mujoco.MjSpec, view: View, size: int) -> None:
        spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.45] * 3, [0.6] * 3
        sky = {"rgb1": _SKY, "rgb2": _SKY, "width": 8, "height": 48}
        flat = mujoco.mjtBuiltin.mjBUILTIN_FLAT
        spec.add_texture(type=mujoco.mjtTexture.mjTEXTURE_SKYBOX, builtin=flat, **sky)
        super().__init__(spec, size)
        self.view = mujoco.MjvCamera()
        self.view.lookat, self.view.distance, self.view.azimuth, self.view.elevation = view

    def render_images(self, qpos: np.ndarray, highlighted_joint: str | None = None) -> np.ndarray:
        self.update_scene(qpos, self.view)
        if highlighted_joint is not None:
            visual_scene = self.visual_scene
            eye = (visual_scene.camera[0].pos + visual_scene.camera[1].pos) / 2
            center = eye + _MARKER_DEPTH * (self.data.joint(highlighted_joint).xanchor - eye)
            placement = _MARKER_DEPTH * _MARKER_RADIUS, center, np.eye(3).ravel()
            sphere = mujoco.mjtGeom.mjGEOM_SPHERE
            mujoco.mjv_initGeom(
                visual_scene.geoms[visual_scene.ngeom], sphere, *placement, _MARKER_COLOR
            )
            visual_scene.ngeom += 1
        return self.read_image()
