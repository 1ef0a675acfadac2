"""Renders of the hand and the block from the three cameras, optimized for software rendering."""

import jax
import mujoco
import numpy as np
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from numpy.typing import ArrayLike
from PIL import Image
from scipy.spatial.transform import Rotation

from rfa.dactyl.states import States
from rfa.envs.shadow.scene import OBJECTS, build_visual_spec, get_shadow_hand, scene
from rfa.errors import require_extra
from rfa.physics.scene import OBJECT
from rfa.vision.cameras import NAMES, PIXELS
from rfa.vision.visual_params import LIGHTS, VisualParams, augment_images
from rfa.visualization.canvas import Canvas
from rfa.visualization.context import create_gl_context

_AMBIENT = 0.2
_FACE_PIXELS = 64  # of the block's texture; an image gives a face about 50
_TRIANGLES = {"robot0:forearm": 1200, "robot0:palm": 500}
_OTHER_TRIANGLES = 100


class MultiCameraRenderer(Canvas):
    def __init__(self) -> None:
        super().__init__(_build_render_spec(), PIXELS)
        model = self.model
        self.rest_position, self.block = scene().object_rest, model.geom(OBJECT)
        self.materials = [*model.geom_matid[model.geom_dataid >= 0], self.block.matid[0]]
        palette, self.texels = np.unique(model.tex_data.reshape(-1, 3), axis=0, return_inverse=True)
        self.palette = rgb_to_hsv(palette / 255)
        self.view = mujoco.MjvCamera()
        self.view.type, self.view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def render_images(self, state: States, visual_params: VisualParams) -> np.ndarray:
        """Return one state's uint8 images, shape (3, 200, 200, 3), on a black background."""
        self._apply_visual_params(visual_params)
        self.block.size = state.size * OBJECTS["block"].depth
        self.update_scene(state.qpos, self.view)
        images = []
        for self.view.fixedcamid in range(len(NAMES)):
            mujoco.mjv_updateCamera(self.model, self.data, self.view, self.visual_scene)
            images.append(self.read_image())
        return np.stack(images)

    def render_augmented(
        self, state: States, visual_params: VisualParams, key: ArrayLike, noise_key: ArrayLike
    ) -> np.ndarray:
        """Return `render_images` with a random background, contrast and noise."""
        renders = self.render_images(state, visual_params)
        return np.asarray(_augment_to_uint8(renders, *np.array([key, noise_key], np.uint32)))

    def _apply_visual_params(self, visual_params: VisualParams) -> None:
        model, cameras = self.model, visual_params.cameras
        model.cam_pos, model.cam_fovy = self.rest_position + cameras.position, cameras.field_of_view
        model.cam_quat = Rotation.from_matrix(cameras.axes).as_quat(scalar_first=True)
        model.light_dir, model.light_active = (
            visual_params.light_directions,
            visual_params.light_intensities > 0,
        )
        model.light_diffuse[:] = model.light_specular[:] = visual_params.light_intensities[:, None]
        # A pure black part would be masked as background.
        model.mat_rgba[self.materials[:-1], :3] = np.maximum(visual_params.colors, 0.02)
        model.mat_specular[self.materials], model.mat_shininess[self.materials] = (
            visual_params.finishes.T
        )
        hsv = self.palette + visual_params.tint
        hsv[:, 0] %= 1
        tinted = (255 * hsv_to_rgb(hsv.clip(0, 1))).round().astype(np.uint8)
        model.tex_data = tinted.take(self.texels, axis=0).ravel()
        self.gl.make_current()
        mujoco.mjr_uploadTexture(model, self.context, 0)


def require_renderer() -> None:
    """Raise `InputError` if this machine cannot render."""
    require_extra("vision", "fast_simplification")
    get_shadow_hand()
    create_gl_context(1, 1).free()


@jax.jit
def _augment_to_uint8(renders: jax.Array, key: jax.Array, noise_key: jax.Array) -> jax.Array:
    return augment_images(renders, key, noise_key).round().astype(np.uint8)


def _build_render_spec() -> mujoco.MjSpec:
    """Reduce triangles and multisampling, which dominate the time and barely show at 200 px."""
    require_extra("vision", "fast_simplification")
    spec = build_visual_spec()
    model = spec.compile()
    spec.visual.quality.offsamples = 0
    headlight = spec.visual.headlight
    headlight.ambient, headlight.diffuse, headlight.specular = [_AMBIENT] * 3, [0] * 3, [0] * 3
    block = spec.geom(OBJECT)
    for part in (*spec.materials, *spec.textures):
        spec.delete(part)
    for geom in spec.geoms:
        geom.material = ""
        if geom.meshname:
            geom.material = spec.add_material(name=geom.name).name
    block.material = _add_block_material(spec, model)
    for mesh in spec.meshes:
        _simplify_mesh(mesh, model)
    for _ in range(LIGHTS):
        spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, castshadow=False)
    for camera in spec.cameras:
        spec.delete(camera)
    for name in NAMES:
        spec.worldbody.add_camera(name=name)
    return spec


def _add_block_material(spec: mujoco.MjSpec, model: mujoco.MjModel) -> str:
    """Add a downscaled block texture, which is fast to tint. Return its material's name."""
    original_texture = model.texture("texture:object")
    faces = original_texture.data.reshape(-1, original_texture.width[0], 3)
    size = _FACE_PIXELS, 6 * _FACE_PIXELS
    cube = mujoco.mjtTexture.mjTEXTURE_CUBE
    texture = spec.add_texture(name=OBJECT, type=cube, width=size[0], height=size[1])
    texture.data = Image.fromarray(faces).resize(size, Image.Resampling.BOX).tobytes()
    material = spec.add_material(name=OBJECT)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = OBJECT
    return OBJECT


def _simplify_mesh(mesh: mujoco.MjsMesh, model: mujoco.MjModel) -> None:
    from fast_simplification import simplify

    index = model.mesh(mesh.name).id
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    # The compiler has moved the mesh to its own center and axes.
    frame = Rotation.from_quat(model.mesh_quat[index], scalar_first=True)
    millimeters = 1000 * (frame.apply(vertices) + model.mesh_pos[index])
    count = _TRIANGLES.get(mesh.name, _OTHER_TRIANGLES)
    vertices, faces = simplify(millimeters, faces, target_count=count)
    mesh.file, mesh.scale = "", [0.001] * 3
    mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
