"""Offscreen rendering with MuJoCo."""

import mujoco
import numpy as np

from rfa.visualization.context import create_gl_context


class Canvas:
    """Renders `visual_scene` at `size` x `size` pixels. `close` frees its graphics memory."""

    def __init__(self, spec: mujoco.MjSpec, size: int) -> None:
        spec.visual.global_.offwidth = spec.visual.global_.offheight = size
        self.model = model = spec.compile()
        self.data = mujoco.MjData(model)
        self.visual_scene = mujoco.MjvScene(model, model.ngeom + 1000)
        self.viewport = mujoco.MjrRect(0, 0, size, size)
        self.gl = create_gl_context(size, size)
        self.gl.make_current()
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def update_scene(self, qpos: np.ndarray, view: mujoco.MjvCamera) -> None:
        model, data, all_categories = self.model, self.data, mujoco.mjtCatBit.mjCAT_ALL
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        mujoco.mjv_updateScene(
            model, data, mujoco.MjvOption(), None, view, all_categories, self.visual_scene
        )

    def read_image(self) -> np.ndarray:
        """Render the scene, and return an RGB image of shape (height, width, 3)."""
        image = np.empty((self.viewport.height, self.viewport.width, 3), np.uint8)
        self.gl.make_current()
        mujoco.mjr_render(self.viewport, self.visual_scene, self.context)
        mujoco.mjr_readPixels(image, None, self.viewport, self.context)
        return image[::-1].copy()

    def close(self) -> None:
        self.gl.make_current()
        self.context.free()
        self.gl.free()
