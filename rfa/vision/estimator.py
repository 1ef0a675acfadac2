"""The trained pose estimator, which maps three images to the block's pose."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from PIL import Image

from rfa.dactyl.states import Pose
from rfa.errors import InputError
from rfa.policies import serialization
from rfa.vision.cameras import NAMES, PIXELS
from rfa.vision.config import PRETRAINED
from rfa.vision.networks import NETWORKS, Network

FORMAT = "rfa vision model"
MODEL_FILE = "model.npz"
_IMAGE_SHAPE = PIXELS, PIXELS, 3

type Images = np.ndarray | jax.Array | Sequence[np.ndarray | Image.Image]


class Estimator(struct.PyTreeNode):
    """A trained network, called as `position, orientation = estimator(images)`.

    Attributes:
        kind: The architecture, "points" or "paper".
        width: Channels of the backbone's last stage.
        params: The weights.
    """

    kind: str = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    params: Any

    # jit reads the annotations before the class exists, so its name needs the quotes.
    @staticmethod
    @functools.partial(jax.jit, static_argnums=(0, 1))
    def create(kind: str, width: int, key: jax.Array) -> "Estimator":  # noqa: UP037
        example_images = jnp.zeros((len(NAMES), *_IMAGE_SHAPE))
        return Estimator(kind, width, NETWORKS[kind](width).init(key, example_images)["params"])

    @property
    def network(self) -> Network:
        return NETWORKS[self.kind](self.width)

    def __call__(self, images: Images) -> Pose:
        """Return the block's `Pose`: (3,) m from its rest position, and a (4,) unit quaternion.

        Args:
            images: Three PIL images or uint8 RGB arrays of shape (200, 200, 3), from the cameras
                at the top, on the thumb side and on the little-finger side, in this order.
        """
        return jax.device_get(_estimate(self, validate_images(images)))

    def compute_outputs(self, images: jax.Array) -> Any:
        return self.network.apply({"params": self.params}, images)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write one versioned .npz file.

        Args:
            path: The file.
            overwrite: Whether to replace a file with other content, instead of raising.
        """
        header = {"network": self.kind, "width": self.width}
        serialization.write(Path(path), FORMAT, header, self, overwrite=overwrite)

    @classmethod
    def load(cls, source: str | Path | Estimator) -> Estimator:
        """Load a model.

        Args:
            source: "dactyl-vision", a training's directory, a model's file or an `Estimator`.
        """
        if isinstance(source, Estimator):
            return source
        path = serialization.locate(source, [PRETRAINED], "model")
        with serialization.open_archive(path, FORMAT) as (header, arrays):
            create = functools.partial(cls.create, header["network"], header["width"])
            return serialization.fill(jax.eval_shape(create, jax.random.PRNGKey(0)), arrays)


def validate_images(images: Images) -> np.ndarray:
    """Return the images as one uint8 array of shape (3, 200, 200, 3), or raise `InputError`."""
    is_sequence = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
    if not is_sequence or len(images) != len(NAMES):
        raise InputError(f"give {len(NAMES)} images, from these cameras: {', '.join(NAMES)}")
    arrays = [np.asarray(x.convert("RGB") if isinstance(x, Image.Image) else x) for x in images]
    for name, array in zip(NAMES, arrays, strict=True):
        if array.shape != _IMAGE_SHAPE or array.dtype != np.uint8:
            raise InputError(
                f"the image from the {name} must be RGB of shape {_IMAGE_SHAPE} and type uint8,"
                f" not {array.shape} and {array.dtype}"
            )
    return np.stack(arrays)


@jax.jit
def _estimate(estimator: Estimator, images: jax.Array) -> Pose:
    with jax.default_matmul_precision("highest"):  # the same pose on every device
        pose: Any = estimator.network.apply({"params": estimator.params}, images, method="estimate")
    return pose
