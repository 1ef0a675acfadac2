"""A picture of a pose: the block's edges and its x and y axes, drawn over each camera's image."""

import itertools

import jax
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from rfa.dactyl.states import Pose
from rfa.vision.cameras import CALIBRATED, PIXELS, Cameras
from rfa.vision.estimator import Images, validate_images
from rfa.vision.geometry import BLOCK_HALF_SIZE

_SIZE = 2 * PIXELS
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_EDGES = [(a, b) for a, b in itertools.combinations(_CORNERS, 2) if np.sum(a != b) == 1]
# The x and y axes have different lengths, to distinguish the 24 symmetric orientations.
_LINES = BLOCK_HALF_SIZE * np.array([*_EDGES, [(1, 0, 0), (2, 0, 0)], [(0, 1, 0), (0, 1.4, 0)]])


def picture(
    images: Images, estimate: Pose, true: Pose | None = None, cameras: Cameras = CALIBRATED
) -> Image.Image:
    """Return the three images side by side, 1,200 x 400 pixels, with the block's outline.

    Args:
        images: As an `Estimator` takes them: three uint8 RGB images of shape (200, 200, 3).
        estimate: The pose to draw in red.
        true: A pose to draw in green, if any.
        cameras: The cameras that took `images`.
    """
    strip = Image.fromarray(np.hstack(list(validate_images(images))))
    strip = strip.resize((_SIZE * len(cameras.position), _SIZE), Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(strip)
    for pose, color in ((true, "lime"), (estimate, "red")):
        if pose is not None:
            axes = Rotation.from_quat(pose.orientation, scalar_first=True).as_matrix()
            image_points = _project(cameras, _LINES @ axes.T + pose.position)
            for column, lines in enumerate(_SIZE * (np.clip(image_points, -1, 1) + 1) / 2):
                for line in np.add(lines, (column * _SIZE, 0)):
                    draw.line(line.ravel().tolist(), color, width=1 if pose is estimate else 3)
    return strip


_project = jax.jit(jax.vmap(Cameras.project, (0, None)))
