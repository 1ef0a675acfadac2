"""A policy in training, with its critic, its loss terms and an optional frozen reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
from flax import struct

from rfa.envs.environment import Calibration, Observation
from rfa.policies.model import Model
from rfa.policies.networks import Carry, by_rows
from rfa.policies.policy import ActorInputs, Policy, PolicyCarry


class AgentCarry(NamedTuple):
    policy: PolicyCarry
    critic: Carry
    reference: PolicyCarry | None


class PolicyOutput(NamedTuple):
    """One step of a rollout. It holds the frozen networks' outputs, so PPO never evaluates them."""

    actor_inputs: ActorInputs
    action: jax.Array  # or the indices of its bins
    log_prob: jax.Array
    value: jax.Array
    reference_mean: jax.Array | None


class ForwardOutput(NamedTuple):
    """The trainable networks' outputs on a minibatch, each of shape (time, environments, ...)."""

    distribution: distrax.Distribution
    mean: jax.Array
    values: jax.Array
    auxiliary_prediction: jax.Array  # of the critic's normalized input, from the actor's last layer


@dataclass(frozen=True)
class LossTerm:
    """A summand that a method adds to PPO's loss. Its unweighted value is logged by its name.

    Attributes:
        function: Maps `LossInputs` to a scalar.
        weight: Its factor.
        fade: The fraction of the training over which the weight falls to 0. With 0 it is constant.
    """

    function: Callable[[Any], jax.Array]
    weight: float = 1.0
    fade: float = 0.0


class Agent(struct.PyTreeNode):
    """What a method returns. `make_ppo_agent` and `make_residual_agent` build one.

    Attributes:
        policy: The deployed networks.
        critic: The value network.
        auxiliary_head: The weights of `ForwardOutput.auxiliary_prediction`.
        reference: A frozen policy whose mean action the rollout records for the loss terms.
        loss_terms: (name, `LossTerm`) pairs.
        calibration: Constants of the environment that its pretrained networks were trained with.
    """

    policy: Policy
    critic: Model
    auxiliary_head: jax.Array
    reference: Policy | None = None
    loss_terms: tuple[tuple[str, LossTerm], ...] = struct.field(pytree_node=False, default=())
    calibration: Calibration = struct.field(pytree_node=False, default=())

    @classmethod
    def create(cls, policy: Policy, critic: Model, **fields: Any) -> Agent:
        feature_count = len(policy.actor.params["head"]["kernel"])
        return cls(policy, critic, jnp.zeros((feature_count, critic.inputs)), **fields)

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(self.policy.term_sizes | (self.reference.term_sizes if self.reference else {}))

    @property
    def trainable(self) -> dict[str, Any]:
        actor = self.policy.actor.params, self.policy.log_std, self.auxiliary_head
        return {"actor": actor, "critic": self.critic.params}

    def with_trainable(self, trainable: dict[str, Any]) -> Agent:
        params, log_std, auxiliary_head = trainable["actor"]
        actor = self.policy.actor.replace(params=params)
        policy = self.policy.replace(actor=actor, log_std=log_std)
        critic = self.critic.replace(params=trainable["critic"])
        return self.replace(policy=policy, critic=critic, auxiliary_head=auxiliary_head)

    def update_normalizers(self, actor: jax.Array, critic: jax.Array, axis_name: Any) -> Agent:
        """Add these inputs to the trainable networks' statistics. Frozen networks keep theirs."""

        def update(model: Model, inputs: jax.Array) -> Model:
            return model.replace(normalizer=model.normalizer.update(inputs, axis_name))

        policy = self.policy.replace(actor=update(self.policy.actor, actor))
        return self.replace(policy=policy, critic=update(self.critic, critic))

    def with_log_std(self, log_std: jax.Array) -> Agent:
        return self.replace(policy=self.policy.replace(log_std=log_std))

    def initialize_carry(self) -> AgentCarry:
        reference = self.reference.initialize_carry(()) if self.reference else None
        critic = self.critic.network.initialize_carry(())
        return AgentCarry(self.policy.initialize_carry(()), critic, reference)

    def act(
        self, carry: AgentCarry, observation: Observation, key: jax.Array
    ) -> tuple[AgentCarry, PolicyOutput]:
        policy_carry, mean, actor_inputs = self.policy.step(carry.policy, observation.terms)
        critic_carry, value = self.critic.step(carry.critic, observation.critic)
        reference_carry, reference_mean = None, None
        if self.reference and carry.reference:
            reference_carry, output, _ = self.reference.step(carry.reference, observation.terms)
            reference_mean = jnp.clip(output, -1, 1)  # the range of a composed mean
        action, log_prob = self.policy.get_distribution(mean).sample_and_log_prob(seed=key)
        carry = AgentCarry(policy_carry, critic_carry, reference_carry)
        return carry, PolicyOutput(actor_inputs, action, log_prob, value[0], reference_mean)

    def compute_value(self, carry: AgentCarry, observation: Observation) -> jax.Array:
        return self.critic.step(carry.critic, observation.critic)[1][0]

    def forward(
        self, carry: AgentCarry, actor: ActorInputs, critic: jax.Array, ended: jax.Array
    ) -> ForwardOutput:
        """Apply the trainable networks to whole sequences of normalized inputs."""
        _, output, features = self.policy.actor.run(carry.policy.actor, actor.inputs, ended)
        _, values, _ = self.critic.run(carry.critic, critic, ended)
        mean = self.policy.compute_mean(output, actor.teacher_action)
        prediction = by_rows(lambda rows: rows @ self.auxiliary_head, features)
        return ForwardOutput(self.policy.get_distribution(mean), mean, values[..., 0], prediction)
