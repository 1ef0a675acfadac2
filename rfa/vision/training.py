"""Train a pose estimator into a directory, on renders of a policy's states."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rfa.dactyl.states import collect_states
from rfa.policies import serialization
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import load_block_policy
from rfa.training import runner
from rfa.training.devices import AXIS
from rfa.training.run_directory import RunIdentity, lock_run_directory
from rfa.vision.config import Config, preset
from rfa.vision.data import Shard, ShardLoader, load_or_collect_states
from rfa.vision.estimator import MODEL_FILE, Estimator
from rfa.vision.geometry import compute_pose_errors
from rfa.vision.networks import Labels
from rfa.vision.renderer import require_renderer
from rfa.vision.visual_params import augment_images, normalize_images


class Learner(NamedTuple):
    estimator: Estimator
    optimizer_state: Any


def train(
    config: str | Config = "laptop",
    *,
    out: str | Path,
    policy: str | Path | Controller = "dactyl",
    on_metrics: runner.MetricsCallback | None = None,
    progress: bool = True,
    **overrides: Any,
) -> Estimator:
    """Train a pose estimator. The same call resumes it, or loads it if it is finished.

    Args:
        config: A preset's name or a `rfa.vision.Config`.
        out: The run's directory.
        policy: The block policy whose trials supply the states.
        on_metrics: `on_metrics("vision", row)` is called for each iteration.
        progress: Whether to show progress bars.
        **overrides: Settings that replace the preset's.
    """
    config, directory = preset(config, **overrides), Path(out).expanduser()
    require_renderer()
    controller = load_block_policy(policy)
    with lock_run_directory(directory, get_run_identity(config, controller)):
        if not (directory / MODEL_FILE).exists():
            rng = np.random.default_rng([config.seed, 1])
            states = load_or_collect_states(
                directory / "states.npz",
                lambda: collect_states(
                    controller, config.states, rng, training=True, progress=progress
                ),
            )
            network_key, run_key = np.asarray(jax.random.split(jax.random.PRNGKey(config.seed)))
            shards = ShardLoader(config, states, directory / "renders", _count_render_threads())
            with contextlib.closing(shards):
                initial = Estimator.create(config.network, config.width, network_key)
                (estimator,) = runner.run_training(
                    Trainer(config, shards.get_shard),
                    [runner.Run("vision", directory, initial, run_key)],
                    config.steps,
                    "{rotation_deg:.1f} deg, {position_mm:.1f} mm".format_map,
                    on_metrics,
                    progress,
                )
                estimator.save(directory / MODEL_FILE)
    return Estimator.load(directory)


def get_run_identity(config: Config, policy: Controller) -> RunIdentity:
    """Return everything that determines what a training learns, which excludes `cache_gb`."""
    settings = {name: x for name, x in dataclasses.asdict(config).items() if name != "cache_gb"}
    return RunIdentity(
        {
            "stage": "vision",
            **settings,
            "parents": serialization.compute_weights_fingerprint(policy),
        }
    )


def _count_render_threads() -> int:
    """One thread is enough for training on a CPU. An accelerator consumes shards faster."""
    return 1 if jax.default_backend() == "cpu" else min(os.process_cpu_count() or 1, 8)


class Trainer:
    """An iteration is one pass over a shard. Each batch is split over this process's devices."""

    max_chunk_size = 1

    def __init__(self, config: Config, get_shard: Callable[[int], Shard]) -> None:
        self.config, self.get_shard, self.batch = config, get_shard, config.shard
        devices = jax.local_devices()[: math.gcd(config.batch, jax.local_device_count())]
        self.mesh, self.optimizer = Mesh(np.array(devices), (AXIS,)), _make_optimizer(config)
        replicated, sharded = PartitionSpec(), PartitionSpec(AXIS)
        specs: Any = {
            "in_specs": (replicated, sharded, sharded, replicated, replicated),
            "out_specs": replicated,
        }
        self.update = jax.jit(
            jax.shard_map(self._update_learner, mesh=self.mesh, check_vma=False, **specs)
        )

    def start(self, estimators: list[Estimator], keys: list[np.ndarray]) -> list[Learner]:
        learners = [Learner(x, jax.jit(self.optimizer.init)(x.params)) for x in estimators]
        return jax.device_put(learners, NamedSharding(self.mesh, PartitionSpec()))

    def run_chunk(
        self, learners: list[Learner], keys: list[np.ndarray], first: int, count: int, limit: int
    ) -> tuple[list[Learner], list[dict[str, Any]]]:
        (learner,), (key,) = learners, keys
        learner, metrics = self.run_iteration(learner, key, first, first / limit)
        return [learner], [{name: np.atleast_1d(value) for name, value in metrics.items()}]

    def run_iteration(
        self, learner: Learner, key: np.ndarray, iteration: int, progress: float
    ) -> tuple[Learner, dict[str, Any]]:
        config, shard = self.config, self.get_shard(iteration)
        rng, logs = np.random.default_rng([*key, iteration]), []
        decay_factor = 0.5 ** int(progress * config.halvings) if config.halvings else 1 - progress
        learning_rate = np.float32(config.learning_rate * decay_factor)
        for rows in rng.permutation(config.shard).reshape(-1, config.batch):
            keys = rng.integers(2**32, size=(config.batch + 1, 2), dtype=np.uint32)
            scenes = jax.tree.map(itemgetter(rows), shard)
            learner, log = self.update(learner, scenes, keys[1:], keys[0], learning_rate)
            logs.append(jax.device_get(log))
        means = jax.tree.map(lambda *x: np.mean(x), *logs)
        return learner, means | {"learning_rate": learning_rate}

    def get_model(self, learner: Learner) -> Estimator:
        return learner.estimator

    def _update_learner(
        self,
        learner: Learner,
        scenes: Shard,
        keys: jax.Array,
        noise_key: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[Learner, dict[str, jax.Array]]:
        estimator, network = learner.estimator, learner.estimator.network

        def compute_batch_loss(params: Any) -> tuple[jax.Array, Any]:
            def compute_scene_loss(
                renders: Any, labels: Labels, key: jax.Array
            ) -> tuple[jax.Array, Any]:
                plain = not self.config.randomize
                images = (
                    normalize_images(renders) if plain else augment_images(renders, key, noise_key)
                )
                outputs = estimator.replace(params=params).compute_outputs(images)
                return network.compute_loss(outputs, labels), outputs

            losses, outputs = jax.vmap(compute_scene_loss)(scenes.renders, scenes.labels, keys)
            return losses.mean(), outputs

        compute_gradients = jax.value_and_grad(compute_batch_loss, has_aux=True)
        (loss, outputs), gradients = compute_gradients(estimator.params)
        updates, state = self.optimizer.update(
            jax.lax.pmean(gradients, AXIS), learner.optimizer_state, estimator.params
        )
        params = optax.apply_updates(estimator.params, optax.tree.scale(learning_rate, updates))
        angles, distances = jax.vmap(compute_pose_errors)(
            jax.vmap(network.decode_pose)(outputs), scenes.labels.pose
        )
        log = {"loss": loss, "rotation_deg": angles.mean(), "position_mm": distances.mean()}
        return Learner(estimator.replace(params=params), state), jax.lax.pmean(log, AXIS)


def _make_optimizer(config: Config) -> optax.GradientTransformation:
    """The learning rate is 1. The caller scales the updates."""

    def get_matrix_dimensions(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        return (
            optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), -1) if x.ndim > 1 else None
        )

    muon = optax.contrib.muon(
        1.0,
        beta=0.9,
        weight_decay=config.weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(get_matrix_dimensions, params),
    )
    adam = optax.adamw(1.0, weight_decay=config.weight_decay)
    return optax.chain(optax.clip_by_global_norm(1.0), muon if config.optimiser == "muon" else adam)
