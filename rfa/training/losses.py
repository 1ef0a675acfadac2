"""The loss terms that methods add to PPO."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rfa.training.agent import Agent, ForwardOutput
from rfa.training.rollout import Rollout


class LossInputs(NamedTuple):
    """The argument of a `LossTerm`'s function: one device's part of one minibatch.

    Attributes:
        agent: With the weights that are being differentiated.
        output: Its `distribution`, `mean`, `values` and `auxiliary_prediction`.
        rollout: The samples: `critic_inputs` (normalized), `reference_kl_mask`, `transition`,
            and `policy_output` with `action`, `reference_mean` and `actor_inputs.teacher_action`.
        axis_name: For `jax.lax.psum` across devices. The loss is averaged across them anyway.
    """

    agent: Agent
    output: ForwardOutput
    rollout: Rollout
    axis_name: Any


def compute_reference_kl(inputs: LossInputs) -> jax.Array:
    """Return the KL to the reference policy, averaged over the masked samples of all devices."""
    agent, output, rollout, axis_name = inputs
    assert agent.reference and rollout.policy_output.reference_mean is not None
    reference = agent.reference.replace(bins=agent.policy.bins)
    kl = output.distribution.kl_divergence(
        reference.get_distribution(rollout.policy_output.reference_mean)
    )
    sample_count = jnp.maximum(jax.lax.psum(rollout.reference_kl_mask.sum(), axis_name), 1)
    return jnp.sum(kl * rollout.reference_kl_mask) / (sample_count / jax.lax.psum(1, axis_name))


def compute_auxiliary_loss(inputs: LossInputs) -> jax.Array:
    """Return the mean squared error of the actor's prediction of the critic's input."""
    return jnp.mean((inputs.output.auxiliary_prediction - inputs.rollout.critic_inputs) ** 2)
