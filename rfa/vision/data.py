"""Training scenes, in shards. Each is rendered on first use, and then cached on disk."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from rfa.dactyl.states import Pose, States
from rfa.policies import serialization
from rfa.vision.cameras import Cameras
from rfa.vision.config import Config
from rfa.vision.networks import Labels
from rfa.vision.renderer import MultiCameraRenderer
from rfa.vision.visual_params import PLAIN, sample_visual_params

_SHARD_FORMAT, _STATES_FORMAT = "rfa vision shard", "rfa vision states"
_JITTER_STD = 0.005, 0.2  # m and rad, for each axis


class Shard(NamedTuple):
    renders: np.ndarray
    labels: Labels


_SHARD_ENTRIES = "renders", "truth"  # the stored names of a shard's fields
_SHARD_TEMPLATE = 0, Labels(Pose(0, 0), 0, Cameras(0, 0, 0))  # type: ignore[arg-type]


def render_shard(
    renderer: MultiCameraRenderer, states: States, config: Config, index: int
) -> Shard:
    """The result is a function of `states`, `config` and `index` only."""
    rng, scenes = np.random.default_rng([config.seed, 2, index]), []
    for row in range(index * config.shard, (index + 1) * config.shard):
        state = states.select(row % len(states.size))
        state = state._replace(pose=augment_pose(state.pose, rng))
        visual_params = sample_visual_params(rng) if config.randomize else PLAIN
        labels = jax.tree.map(np.float32, Labels(state.pose, state.size, visual_params.cameras))
        scenes.append(Shard(renderer.render_images(state, visual_params), labels))
    return jax.tree.map(lambda *rows: np.stack(rows), *scenes)


def augment_pose(pose: Pose, rng: np.random.Generator) -> Pose:
    """Keep the pose (20%), rotate it by 90 degrees about an axis (40%) or add jitter (40%)."""
    position, quantile = pose.position, rng.random()
    orientation = Rotation.from_quat(pose.orientation, scalar_first=True)
    if quantile < 0.4:
        orientation *= Rotation.from_euler(
            rng.choice([*"xyz"]), rng.choice([-90, 90]), degrees=True
        )
    elif quantile < 0.8:
        position = position + rng.normal(0, _JITTER_STD[0], 3)
        orientation *= Rotation.from_rotvec(rng.normal(0, _JITTER_STD[1], 3))
    return Pose(position, orientation.as_quat(scalar_first=True))


def load_or_collect_states(path: Path, collect_states: Callable[[], States]) -> States:
    if not path.exists():
        serialization.write(path, _STATES_FORMAT, {}, collect_states())
    return _read_archive(path, _STATES_FORMAT, States(0, Pose(0, 0), 0))


class ShardLoader:
    """Prefetches shards on threads. Each thread owns a renderer, as OpenGL requires."""

    def __init__(self, config: Config, states: States, directory: Path, threads: int) -> None:
        self.config, self.states, self.directory = config, states, directory
        self.shard_count = -(-config.scenes // config.shard)
        directory.mkdir(exist_ok=True)
        used_bytes = sum(path.stat().st_size for path in directory.iterdir())
        self.free_bytes = 1e9 * config.cache_gb - used_bytes
        self.threads = [ThreadPoolExecutor(1) for _ in range(min(threads, self.shard_count))]
        self.renderers = [thread.submit(MultiCameraRenderer).result() for thread in self.threads]
        self.pending: dict[int, Future[Shard]] = {}

    def get_shard(self, iteration: int) -> Shard:
        requested = range(iteration, iteration + len(self.threads) + 1)
        self.pending = {
            i: self.pending.get(i) or self._submit(i % self.shard_count) for i in requested
        }
        return self.pending.pop(iteration).result()

    def close(self) -> None:
        for thread, renderer in zip(self.threads, self.renderers, strict=True):
            thread.submit(renderer.close)
            thread.shutdown()

    def _submit(self, index: int) -> Future[Shard]:
        thread_index = index % len(self.threads)  # so no two threads write one file
        return self.threads[thread_index].submit(
            self._load_or_render, self.renderers[thread_index], index
        )

    def _load_or_render(self, renderer: MultiCameraRenderer, index: int) -> Shard:
        path = self.directory / f"{index}.npz"
        if path.exists():
            entries = _read_archive(path, _SHARD_FORMAT, _name_entries(_SHARD_TEMPLATE))
            return Shard._make(entries[name] for name in _SHARD_ENTRIES)
        shard = render_shard(renderer, self.states, self.config, index)
        if len(self.threads) * shard.renders.nbytes < self.free_bytes:  # all threads may write
            serialization.write(path, _SHARD_FORMAT, {}, _name_entries(shard), compressed=True)
            self.free_bytes -= path.stat().st_size
        return shard


def _name_entries(shard: tuple) -> dict[str, Any]:
    return dict(zip(_SHARD_ENTRIES, shard, strict=True))


def _read_archive(path: Path, file_format: str, template: Any) -> Any:
    with serialization.open_archive(path, file_format) as (_, arrays):
        return jax.tree.map_with_path(lambda key, _: arrays[serialization.entry(key)], template)
