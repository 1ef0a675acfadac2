"""MJX: the same physics in pure JAX, for GPUs and TPUs."""

import functools
import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from jax.extend.core import jaxpr_as_fun

from rfa.errors import InputError
from rfa.physics.mjx_patches import get_external_forces, mjx, require_colliders, run_forward
from rfa.physics.scene import Scene
from rfa.physics.state import Edit, State, replace_diverged_state

_UNUSED_FIELDS = ("bvh_aabb",)  # MJX has no bounding volume hierarchy


class MjxEngine:
    """An `Engine`."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        try:
            require_colliders(scene.model)
            with jax.ensure_compile_time_eval():
                self.model = mjx.put_model(scene.model, impl="jax")
                self.data = mjx.make_data(scene.model, impl="jax")
        except NotImplementedError as error:
            raise InputError(f'MJX cannot run this model: {error}; backend="cpu" can') from error

    def __call__(
        self, state: State, ctrl: jax.Array, force: jax.Array, edits: list[Edit]
    ) -> tuple[State, jax.Array]:
        model = self._apply_edits(edits)

        def substep(state: State) -> State:
            data = _step(model, self._make_data(state, ctrl).replace(qfrc_applied=force))
            tips = data.geom_xpos[self.scene.tip_geoms]
            return State(data.qpos, data.qvel, data.qacc_warmstart, tips)

        state, _ = jax.lax.scan(
            lambda state, _: (_at_full_precision(substep, state), None),
            state,
            length=self.scene.substeps,
        )
        return replace_diverged_state(state, jnp.zeros((), bool), self.scene.model.qpos0)

    def compute_fingertip_forces(
        self, state: State, ctrl: jax.Array, edits: list[Edit]
    ) -> jax.Array:
        model = self._apply_edits(edits)

        def compute(state: State) -> jax.Array:
            data = run_forward(model, self._make_data(state, ctrl))
            return get_external_forces(model, data)[self.scene.fingertip_bodies]

        return _at_full_precision(compute, state)

    def _make_data(self, state: State, ctrl: jax.Array) -> mjx.Data:
        qpos, qvel, warmstart, _ = state
        return self.data.replace(qpos=qpos, qvel=qvel, qacc_warmstart=warmstart, ctrl=ctrl)

    def _apply_edits(self, edits: list[Edit]) -> mjx.Model:
        model = self.model
        for field, index, value in edits:
            attrgetter(field)(self.scene.model)  # raises for a field that MuJoCo does not have
            if field in _UNUSED_FIELDS:
                continue
            array = functools.reduce(
                lambda x, part: getattr(x, part, None), field.split("."), model
            )
            if not isinstance(array, jax.Array):
                raise InputError(f'MJX cannot edit the model field {field!r}; backend="cpu" can')
            model = model.tree_replace({field: array.at[index].set(value)})
        return model


def _step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    data = run_forward(model, data)
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        return mjx.euler(model, data)
    # Two batched Cholesky factorizations at once can deadlock JAX on a small CPU. This zero,
    # which XLA cannot fold away, makes the integrator's wait for the solver's.
    wait = 0 * data.qacc[0]
    return mjx.implicit(model.replace(dof_damping=model.dof_damping + wait), data)


def _at_full_precision[Result](function: Callable[[State], Result], state: State) -> Result:
    """Call `function` with no product in TF32 or bfloat16, which GPUs and TPUs default to."""
    with jax.default_matmul_precision("highest"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco.mjx")
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(state)

    # MJX's box collision names a lower precision itself, which the default does not override.
    def raised(equation: Any) -> Any:
        if equation.primitive is not jax.lax.dot_general_p:
            return equation
        highest = (jax.lax.Precision.HIGHEST,) * 2
        return equation.replace(params={**equation.params, "precision": highest})

    jaxpr = traced.jaxpr.replace(eqns=[raised(equation) for equation in traced.jaxpr.eqns])
    return jax.tree.unflatten(
        jax.tree.structure(shapes), jaxpr_as_fun(traced.replace(jaxpr=jaxpr))(*state)
    )
