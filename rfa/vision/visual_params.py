"""Visual randomization: the renderer's parameters, and image augmentation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.vision.cameras import CALIBRATED, PIXELS, Cameras, sample_cameras

LIGHTS = 6
PARTS = 23  # visible meshes of the hand
_LIGHT_UNIT = 0.2  # MuJoCo's intensity per unit of the paper's
_BACKGROUND_CELLS = 6
_PLAIN_BACKGROUND = 128


class VisualParams(NamedTuple):
    cameras: Cameras
    light_directions: np.ndarray
    light_intensities: np.ndarray
    colors: np.ndarray  # RGB for each part of the hand
    finishes: np.ndarray  # (metallic, gloss) for each part, and last for the block
    tint: np.ndarray  # added to the block's hue, saturation and value, each from 0 to 1


PLAIN = VisualParams(
    cameras=CALIBRATED,
    light_directions=np.array([[0, 0, -1], [1, 1, -1], [-1, 1, -1], *[[0, -1, -1]] * 3]),
    light_intensities=np.array([0.3, 0.4, 0.4, 0.3, 0, 0]),
    colors=np.full((PARTS, 3), 0.6),
    finishes=np.array([[0.15, 0.5]] * PARTS + [[0.1, 0.1]]),
    tint=np.zeros(3),
)


def sample_visual_params(rng: np.random.Generator) -> VisualParams:
    directions = rng.normal(size=(LIGHTS, 3))
    directions[:, 2] = -np.abs(directions[:, 2])
    light_weights = rng.uniform(1, 5, LIGHTS) * (np.arange(LIGHTS) < rng.integers(4, LIGHTS + 1))
    hand, block = rng.uniform((0.05, 0), (0.25, 1), (PARTS, 2)), rng.uniform(0.05, 0.15, (1, 2))
    return VisualParams(
        cameras=sample_cameras(rng),
        light_directions=directions,
        light_intensities=_LIGHT_UNIT * rng.uniform(0, 15) * light_weights / light_weights.sum(),
        colors=rng.uniform(size=(PARTS, 3)),
        finishes=np.concatenate([hand, block]),
        tint=rng.uniform(-1, 1, 3) * (0.01, 0.15, 0.15),
    )


def augment_images(renders: jax.Array, key: jax.Array, noise_key: jax.Array) -> jax.Array:
    """Return one scene's renders with a random background, contrast and noise, from 0 to 255.

    Sampling the noise is slow, so a training batch shares one `noise_key`.
    """
    background_key, contrast_key = jax.random.split(key)
    images = _composite_background(renders, _sample_backgrounds(background_key, len(renders)))
    mean = images.mean(axis=(1, 2, 3), keepdims=True)
    contrast = jax.random.uniform(contrast_key, mean.shape, minval=0.5, maxval=1.5)
    noise_std = 0.1 * images.std(axis=(1, 2, 3), keepdims=True)
    noise = noise_std * jax.random.normal(noise_key, images.shape[1:])
    return jnp.clip(mean + contrast * (images - mean) + noise, 0, 255)


def normalize_images(renders: jax.Array) -> jax.Array:
    return _composite_background(renders, _PLAIN_BACKGROUND)


def _composite_background(renders: jax.Array, background: jax.Array | float) -> jax.Array:
    """Replace pure black pixels. Ambient light keeps every geom above black."""
    return jnp.where(renders.any(axis=-1, keepdims=True), renders.astype(float), background)


def _sample_backgrounds(key: jax.Array, count: int) -> jax.Array:
    """Each background blends one color with a coarse grid of random colors."""
    base_key, patch_key, blend_key = jax.random.split(key, 3)
    base = jax.random.uniform(base_key, (count, 1, 1, 3))
    patches = jax.random.uniform(patch_key, (count, _BACKGROUND_CELLS, _BACKGROUND_CELLS, 3))
    coarse = base + jax.random.uniform(blend_key, (count, 1, 1, 1)) * (patches - base)
    return jax.image.resize(255 * coarse, (count, PIXELS, PIXELS, 3), "linear")
