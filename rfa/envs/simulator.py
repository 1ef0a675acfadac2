"""The hand, its object and its faulty command channel: nominal targets in, readings out.

This is one episode's simulation, with no reward and no reset. Training and the benchmark share it.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfa.faults.injector import Fault, Injector, InjectorState
from rfa.faults.modes import Mode
from rfa.physics.engines import make_engine
from rfa.physics.parameters import PhysicsParams, compute_model_edits
from rfa.physics.rotations import compute_rotation_vector
from rfa.physics.scene import Scene
from rfa.physics.state import Edit, State

DROP_DISTANCE = 0.07  # m from where the object rests
_PUSH_PROBABILITY = 0.03  # per control step


class EpisodeParams(NamedTuple):
    """Everything sampled for one episode. It is data, so one compiled program runs any episode."""

    start: State
    fault: Fault
    physics_params: PhysicsParams
    sensor_noise: jax.Array  # rad, standard deviation per reading
    push: jax.Array  # m/s², standard deviation per axis of occasional one-step pushes
    key: jax.Array  # of the episode's noise, pushes and dropouts


class SimulationState(NamedTuple):
    physics: State
    injector: InjectorState
    measured: jax.Array  # the joint positions that a policy reads
    rotation_vector: jax.Array  # the object's world-frame rotation vector over the last step
    dropped: jax.Array  # true after a divergence too
    diverged: jax.Array


class Simulator:
    def __init__(self, scene: Scene, backend: str, modes: Sequence[Mode]) -> None:
        self.scene = scene
        self.joint_qpos, self.joint_dofs = scene.joint_qpos, scene.joint_dofs
        self.engine = make_engine(scene, backend)
        self.injector = Injector(modes, scene.low, scene.high)

    def reset(self, episode_params: EpisodeParams) -> SimulationState:
        noise = episode_params.sensor_noise * self._draws(episode_params, 0)[1]
        measured = self._read(episode_params.start, episode_params.physics_params, noise)
        no = jnp.zeros((), bool)
        injector = self.injector.init(measured)
        return SimulationState(episode_params.start, injector, measured, jnp.zeros(3), no, no)

    def step(
        self, episode_params: EpisodeParams, state: SimulationState, nominal: jax.Array
    ) -> SimulationState:
        scene = self.scene
        fault_key, noise, push = self._draws(episode_params, state.injector.step + 1)
        injector = self.injector.apply(
            state.injector, nominal, state.measured, episode_params.fault, fault_key
        )
        ctrl = jnp.zeros(scene.model.nu).at[scene.servo_ids].set(injector.delivered)
        physics_params = self.injector.apply_damage(
            episode_params.physics_params, episode_params.fault, state.injector.step
        )
        edits = compute_model_edits(scene, physics_params)
        physics, diverged = self.engine(
            state.physics, ctrl, self._push(episode_params, push), edits
        )
        turn = compute_rotation_vector(self.orientation(state.physics), self.orientation(physics))
        return SimulationState(
            physics=physics,
            injector=injector,
            measured=self._read(physics, physics_params, episode_params.sensor_noise * noise),
            rotation_vector=jnp.where(diverged, 0, turn),
            dropped=diverged | (jnp.linalg.norm(self.displacement(physics)) > DROP_DISTANCE),
            diverged=diverged,
        )

    def get_last_edits(self, params: EpisodeParams, state: SimulationState) -> list[Edit]:
        """Return the model edits of the step that led to `state`."""
        last_step = state.injector.step - 1
        return compute_model_edits(
            self.scene, self.injector.apply_damage(params.physics_params, params.fault, last_step)
        )

    def displacement(self, physics: State) -> jax.Array:
        """From where the object rests to where it is."""
        return physics.qpos[self.scene.object_qpos[:3]] - jnp.array(self.scene.object_rest)

    def orientation(self, physics: State) -> jax.Array:
        return physics.qpos[self.scene.object_qpos[3:]]

    def _draws(self, episode_params: EpisodeParams, step: jax.Array | int) -> tuple[jax.Array, ...]:
        """A step's key for faults, and its standard normals for the sensors and for a push."""
        fault_key, key = jax.random.split(jax.random.fold_in(episode_params.key, step))
        normals = jax.random.normal(key, (len(self.scene.joint_qpos) + 4,))
        return fault_key, normals[4:], normals[:4]

    def _read(self, physics: State, physics_params: PhysicsParams, noise: jax.Array) -> jax.Array:
        return physics.qpos[self.scene.joint_qpos] + physics_params.encoder_offset + noise

    def _push(self, episode_params: EpisodeParams, draws: jax.Array) -> jax.Array:
        happens = draws[3] < NormalDist().inv_cdf(_PUSH_PROBABILITY)
        mass = (
            self.scene.model.body_mass[self.scene.object_body] * episode_params.physics_params.mass
        )
        force = happens * episode_params.push * mass * draws[:3]
        return jnp.zeros(self.scene.model.nv).at[self.scene.object_dofs[:3]].set(force)
