"""A policy: one actor, or a frozen teacher with an actor that corrects it."""

from collections.abc import Mapping
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
from flax import struct

from rfa.policies.model import Model
from rfa.policies.networks import Carry

TEACHER_ACTION = "teacher_action"  # the name by which a residual reads its teacher's clipped mean


def compose(teacher: jax.Array, residual: jax.Array, scale: float) -> jax.Array:
    """The paper's bounded composition, which never leaves [-1, 1].

    With t = clip(teacher, -1, 1) and r = scale tanh(residual), it is t + r (1 - t) for r >= 0 and
    t + r (1 + t) otherwise.
    """
    teacher = jnp.clip(teacher, -1, 1)
    correction = scale * jnp.tanh(residual)
    return teacher + correction * jnp.where(correction >= 0, 1 - teacher, 1 + teacher)


class PolicyCarry(NamedTuple):
    actor: Carry
    teacher: Carry


class ActorInputs(NamedTuple):
    """What PPO needs to evaluate the actor again without the teacher."""

    inputs: jax.Array
    teacher_action: jax.Array | None


class Policy(struct.PyTreeNode):
    """Each network reads the observation terms that it names.

    Actions are Gaussian, or else each is one of `bins` evenly spaced values from -1 to 1. The actor
    then outputs either a logit per bin, or the mean of a Gaussian that is discretized on the bins.
    """

    actor: Model
    log_std: jax.Array  # of the exploration noise
    teacher: Model | None = None
    residual_scale: float = struct.field(pytree_node=False, default=1.0)
    bins: int = struct.field(pytree_node=False, default=0)

    @property
    def term_sizes(self) -> dict[str, int]:
        """The observation terms that the policy reads."""
        terms = self.actor.terms + (self.teacher.terms if self.teacher else ())
        return {name: size for name, size in terms if name != TEACHER_ACTION}

    @property
    def gives_logits(self) -> bool:
        return self.actor.network.outputs != len(self.log_std)

    def initialize_carry(self, batch_shape: tuple[int, ...]) -> PolicyCarry:
        teacher = self.teacher.network.initialize_carry(batch_shape) if self.teacher else ()
        return PolicyCarry(self.actor.network.initialize_carry(batch_shape), teacher)

    def step(
        self, carry: PolicyCarry, terms: Mapping[str, jax.Array]
    ) -> tuple[PolicyCarry, jax.Array, ActorInputs]:
        """Return the next carry, the mean action (or the logits) and the actor's inputs."""
        teacher_carry, teacher_action = carry.teacher, None
        if self.teacher:
            teacher_inputs = self.teacher.select_inputs(terms)
            teacher_carry, teacher_action = self.teacher.step(carry.teacher, teacher_inputs)
            terms = {**terms, TEACHER_ACTION: jnp.clip(teacher_action, -1, 1)}
        inputs = self.actor.select_inputs(terms)
        actor_carry, output = self.actor.step(carry.actor, inputs)
        mean = self.compute_mean(output, teacher_action)
        return PolicyCarry(actor_carry, teacher_carry), mean, ActorInputs(inputs, teacher_action)

    def compute_mean(self, output: jax.Array, teacher_action: jax.Array | None) -> jax.Array:
        if teacher_action is None:
            return output
        return compose(teacher_action, output, self.residual_scale)

    def get_distribution(self, mean: jax.Array) -> distrax.Distribution:
        """Return the distribution of actions, or of the indices of their bins."""
        if not self.bins:
            return distrax.Independent(distrax.Normal(mean, jnp.exp(self.log_std)), 1)
        return distrax.Independent(distrax.Categorical(self._compute_logits(mean)), 1)

    def get_action(self, sample: jax.Array) -> jax.Array:
        return 2 * sample / (self.bins - 1) - 1 if self.bins else sample

    def get_mode(self, mean: jax.Array) -> jax.Array:
        if not self.bins:
            return jnp.clip(mean, -1, 1)
        return self.get_action(self._compute_logits(mean).argmax(-1))

    def _compute_logits(self, mean: jax.Array) -> jax.Array:
        if self.gives_logits:
            return mean.reshape(*mean.shape[:-1], -1, self.bins)
        offsets = self.get_action(jnp.arange(self.bins)) - mean[..., None]
        return -0.5 * (offsets * jnp.exp(-self.log_std)[:, None]) ** 2
