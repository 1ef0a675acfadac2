"""The pose estimator's test: errors on states of a policy's trials, with randomized visuals."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from rfa.config import MAX_SEED
from rfa.dactyl.states import collect_states
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import load_block_policy
from rfa.progress import progress_bar
from rfa.settings import require_number
from rfa.tables import Table, format_number
from rfa.vision.config import PRETRAINED, TEST_SCENES
from rfa.vision.estimator import Estimator
from rfa.vision.geometry import compute_pose_errors
from rfa.vision.outlines import picture
from rfa.vision.renderer import MultiCameraRenderer
from rfa.vision.visual_params import sample_visual_params

MAX_SCENES = 100_000
_PICTURE_SCENE_COUNT = 4
PAPER_ERRORS = {"rotation_deg": 3.23, "position_mm": 3.71}  # means on MuJoCo renders


@dataclass(frozen=True)
class Errors:
    """The result of `rfa.vision.evaluate`.

    Attributes:
        rotation_deg: (scenes,) angle between the estimated and the true orientation, in degrees.
        position_mm: (scenes,) distance between the estimated and the true position, in mm.
        picture: The first 4 scenes, one per row, as `rfa.vision.picture` draws them.
    """

    rotation_deg: np.ndarray
    position_mm: np.ndarray
    picture: Image.Image

    def summary(self) -> dict[str, float]:
        """Return each error's mean, `NAME_median` and `NAME_p99`, and the number of `scenes`."""
        summary: dict[str, float] = {}
        for name in PAPER_ERRORS:
            errors = getattr(self, name).astype(float)
            median, p99 = np.percentile(errors, [50, 99])
            summary |= {name: errors.mean(), f"{name}_median": median, f"{name}_p99": p99}
        return summary | {"scenes": len(self.rotation_deg)}

    def table(self) -> Table:
        """Return the summary beside the paper's means."""
        summary, titles = self.summary(), ("Rotation, degrees", "Position, mm")
        rows = [
            [
                title,
                *(format_number(summary[name + x], 2) for x in ("", "_median", "_p99")),
                str(paper_mean),
            ]
            for title, (name, paper_mean) in zip(titles, PAPER_ERRORS.items(), strict=True)
        ]
        header = ["Error", "Mean", "Median", "99th percentile", "Paper's mean"]
        return Table(header, rows, f"Over {summary['scenes']:,} scenes.")


def evaluate(
    model: str | Path | Estimator = PRETRAINED,
    policy: str | Path | Controller = "dactyl",
    scenes: int = TEST_SCENES,
    seed: int = 0,
    progress: bool = True,
) -> Errors:
    """Measure a model's pose errors, on trials that are disjoint from every training's.

    Args:
        model: Anything that `Estimator.load` takes.
        policy: The block policy whose trials supply the states.
        scenes: The number of states, at most 100,000. Each is rendered from three cameras.
        seed: The random seed of the states and of the visual randomization.
        progress: Whether to show progress bars.
    """
    require_number("scenes", scenes, int, 1, MAX_SCENES)
    require_number("seed", seed, int, 0, MAX_SEED)
    estimator, controller = Estimator.load(model), load_block_policy(policy)
    rng, compute_errors = np.random.default_rng(seed), jax.jit(compute_pose_errors)
    errors, pictures = [], []
    with contextlib.closing(MultiCameraRenderer()) as renderer:
        states = collect_states(controller, scenes, rng, training=False, progress=progress)
        with progress_bar("evaluate", scenes, shown=progress) as advance:
            for row in range(scenes):
                state, visual_params = states.select(row), sample_visual_params(rng)
                images = renderer.render_augmented(
                    state, visual_params, *rng.integers(2**32, size=(2, 2))
                )
                estimate = estimator(images)
                errors.append(jax.device_get(compute_errors(estimate, state.pose)))
                if row < _PICTURE_SCENE_COUNT:
                    pictures.append(
                        np.array(picture(images, estimate, state.pose, visual_params.cameras))
                    )
                advance(row + 1)
    angles, distances = np.transpose(errors)
    return Errors(angles, distances, Image.fromarray(np.vstack(pictures)))
