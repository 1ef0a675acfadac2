"""The whole controller step as one ONNX model, for a computer without JAX."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jax.flatten_util import ravel_pytree

from rfa.envs.shadow.sensors import Reading
from rfa.errors import require_extra
from rfa.files import save_file
from rfa.fingerprints import compute_fingerprint
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import INPUT_SHAPES
from rfa.policies.rotation_controller import RotationController

FORMAT_VERSION = 1


def save_onnx(
    controller: str | Path | Controller, path: str | Path, overwrite: bool = False
) -> None:
    """Write the step of one hand as an ONNX model. A `state` of zeros starts an episode.

    The rotation task's is `(q, state) -> (target, next_state)`, and the Shadow Hand's is
    `(fingertips, position, orientation, joints, goal, state) -> (action, next_state)`. Each of the
    controller's `argument_terms` is a further input, under its name.

    Args:
        controller: Anything that `Controller.load` takes.
        path: The file.
        overwrite: Whether to replace a file of another policy, instead of raising.
    """
    require_extra("onnx", "jax2onnx")
    import onnx_ir
    from jax2onnx import to_onnx
    from onnx_ir.passes import common as passes

    policy: Any = Controller.load(controller)
    is_rotation = isinstance(policy, RotationController)
    shapes: dict[str, Any] = {"q": (len(policy.joints),)} if is_rotation else dict(INPUT_SHAPES)
    sensor_count = len(shapes)

    def reset(*sensors: Any) -> Any:
        return policy.reset(*sensors) if is_rotation else policy.reset()

    example, unravel = ravel_pytree(reset(jnp.array(policy.low) if is_rotation else None))
    shapes["state"] = (1 + len(example),)
    shapes |= {name: (policy.policy.term_sizes[name],) for name in policy.argument_terms}

    def step(*inputs: Any) -> tuple[jax.Array, jax.Array]:
        sensors, (state, *terms) = inputs[:sensor_count], inputs[sensor_count:]
        state = unravel(jnp.where(state[0] > 0, state[1:], ravel_pytree(reset(*sensors))[0]))
        sensors = sensors if is_rotation else (Reading(*sensors[:-1]), sensors[-1])
        arguments = dict(zip(policy.argument_terms, terms, strict=True))
        state, output = policy.step(state, *sensors, **arguments)
        return output, jnp.concatenate([jnp.ones(1), ravel_pytree(state)[0]])

    # The converter patches JAX and Flax while it traces, which a user's module need not survive.
    traced = jax.make_jaxpr(step)(*map(jnp.zeros, shapes.values()))
    model = to_onnx(
        lambda *inputs: tuple(jaxpr_as_fun(traced)(*inputs)),
        list(shapes.values()),
        model_name="rfa",
        input_names=list(shapes),
        output_names=["target" if is_rotation else "action", "next_state"],
    )
    # The LSTM's loop keeps constants that nothing reads, and a runtime would warn of each.
    graph = onnx_ir.from_proto(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(graph)
    passes.RemoveUnusedNodesPass()(graph)
    model = onnx_ir.to_proto(graph)
    header = {"version": FORMAT_VERSION, **policy.get_interface()}
    model.metadata_props.add(key="rfa", value=json.dumps(header))
    # The converter's output can differ between calls, so the fingerprint identifies the policy.
    fingerprint = compute_fingerprint(policy)
    model.metadata_props.add(key="rfa_fingerprint", value=fingerprint)
    content = model.SerializeToString()
    save_file(path, content, overwrite, lambda existing, _: fingerprint.encode() in existing)
