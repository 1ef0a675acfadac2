"""The two built-in methods. Every stage, ablation and option is a choice of their arguments."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rfa.envs.hand_env import HandEnv
from rfa.errors import InputError, require_known
from rfa.policies.controller import Controller
from rfa.policies.expansion import add_inputs, expand_network
from rfa.policies.model import Model, Terms, create_model
from rfa.policies.networks import Network
from rfa.policies.policy import TEACHER_ACTION, Policy
from rfa.policies.serialization import describe
from rfa.settings import require_number
from rfa.training.agent import Agent, LossTerm
from rfa.training.losses import compute_auxiliary_loss, compute_reference_kl

type Method = Callable[[HandEnv, jax.Array], Agent]
type PolicySource = str | Path | Controller

_DEFAULT_ACTOR, _DEFAULT_CRITIC = Network(width=96, memory=64), Network(width=128)


def make_ppo_agent(
    env: HandEnv,
    key: jax.Array,
    actor_network: nn.Module | None = None,
    observations: Sequence[str] | None = None,
    start: PolicySource | None = None,
    bins: int | None = None,
    logits: bool = False,
    **options: Any,
) -> Agent:
    """Return an agent with one actor: a teacher, Direct FIDR or an oracle.

    Args:
        env: From `make_env`.
        key: A JAX random key for the initial weights.
        actor_network: A `Network` or another Flax module. Default: that of `start`, or an LSTM.
        observations: The names of the terms that the actor reads, which can include the critic's.
            Default: all of `actor_observations`.
        start: A policy to train further. Added terms and units do not change its initial output.
        bins: Discrete values per action, or 0 for Gaussian. Default: those of `start`, or 0.
        logits: Whether the actor outputs a logit per bin, instead of a mean.
        **options: The critic's and the losses' options, which are those of `make_agent`.
    """
    actor_key, critic_key = jax.random.split(key)
    initial = _load_policy(env, start) if start is not None else None
    policy = initial.policy if initial else None
    bins = (policy.bins if policy else 0) if bins is None else bins
    require_number("bins", bins, int, 2 if logits or bins else 0, 1000)
    outputs = env.action_size * (bins if logits else 1)
    teacher = policy.teacher if policy else None
    terms = _select_terms(env, observations, has_teacher=teacher is not None)
    if policy:
        actor = _expand_actor(policy.actor, actor_network, terms, outputs, actor_key)
    else:
        actor = create_model(actor_network or _DEFAULT_ACTOR, terms, outputs, 0.01, actor_key)
    residual_scale = policy.residual_scale if policy else 1.0
    new_policy = Policy(actor, jnp.zeros(env.action_size), teacher, residual_scale, bins)
    return make_agent(env, critic_key, new_policy, pretrained=initial, **options)


def make_residual_agent(
    env: HandEnv,
    key: jax.Array,
    teacher: PolicySource,
    actor_network: nn.Module | None = None,
    observations: Sequence[str] | None = None,
    residual_scale: float = 1.0,
    warm_start: PolicySource | None = None,
    bins: int | None = None,
    **options: Any,
) -> Agent:
    """Return a frozen teacher with a bounded residual, which starts as the clipped teacher.

    With `reference="fidr"` this is RFA's third stage.

    Args:
        env: From `make_env`.
        key: A JAX random key for the initial weights.
        teacher: A policy without a residual.
        actor_network: The residual, a `Network` or another Flax module. Default: an LSTM.
        observations: The names of the terms that the residual reads, which can include the critic's
            and "teacher_action". Default: all of `actor_observations`.
        residual_scale: The fraction of the teacher's headroom that the residual can use.
        warm_start: A policy whose hidden layers initialize the residual's.
        bins: The number of discrete values per action, or 0 for Gaussian. Default: the teacher's.
        **options: The critic's and the losses' options, which are those of `make_agent`.
    """
    require_number("residual_scale", residual_scale, float, 0.001, 1)
    actor_key, critic_key = jax.random.split(key)
    frozen = _load_policy(env, teacher)
    if frozen.policy.teacher or frozen.policy.gives_logits:
        raise InputError("a teacher must output a mean action, and have no residual of its own")
    terms, outputs = _select_terms(env, observations, has_teacher=True), env.action_size
    if warm_start is not None:
        initial = _load_policy(env, warm_start).policy.actor
        actor = _expand_actor(initial, actor_network, terms, outputs, actor_key)
        zero_head = jax.tree.map(jnp.zeros_like, actor.params["head"])
        actor = actor.replace(params=actor.params | {"head": zero_head})
    else:
        actor = create_model(actor_network or _DEFAULT_ACTOR, terms, outputs, 0.0, actor_key)
    bins = frozen.policy.bins if bins is None else bins
    policy = Policy(actor, jnp.zeros(outputs), frozen.policy.actor, residual_scale, bins)
    return make_agent(env, critic_key, policy, pretrained=frozen, **options)


def make_agent(
    env: HandEnv,
    key: jax.Array,
    policy: Policy,
    pretrained: Controller | None = None,
    critic_network: nn.Module | None = None,
    initial_critic: Model | None = None,
    reference: PolicySource | None = None,
    reference_weight: float = 0.005,
    reference_fade: float = 0.0,
    auxiliary_weight: float = 0.0,
    loss_terms: Mapping[str, LossTerm] | None = None,
) -> Agent:
    """Add a critic and loss terms to a policy.

    Args:
        env: From `make_env`.
        key: A JAX random key for the critic's initial weights.
        policy: The policy to train.
        pretrained: The controller that `policy`'s weights come from, if any.
        critic_network: A `Network` or another Flax module. Default: two dense layers of 128 units.
        initial_critic: A critic to start from, if `critic_network` can hold it.
        reference: A frozen policy. The loss gets the KL to it: on the fault-active samples of the
            rotation task, and on all samples of the reorientation task.
        reference_weight: The weight of that KL.
        reference_fade: The fraction of the training over which that weight falls to 0.
        auxiliary_weight: The weight of predicting the critic's input from the actor's last layer.
        loss_terms: Further `LossTerm`s, by name.
    """
    require_number("reference_weight", reference_weight, float, 0, 1e6)
    require_number("reference_fade", reference_fade, float, 0, 1)
    require_number("auxiliary_weight", auxiliary_weight, float, 0, 1e6)
    size = env.observation_size["critic"]
    critic = create_model(critic_network or _DEFAULT_CRITIC, size, 1, 0.1, key)
    critic = (initial_critic and expand_network(initial_critic, critic)) or critic
    guide = _load_policy(env, reference) if reference is not None else None
    if guide and guide.policy.gives_logits:
        raise InputError("a reference must output a mean action, not a logit per bin")
    terms = dict(loss_terms or {})
    if guide and reference_weight:
        terms["reference_kl"] = LossTerm(compute_reference_kl, reference_weight, reference_fade)
    if auxiliary_weight:
        terms["auxiliary_loss"] = LossTerm(compute_auxiliary_loss, auxiliary_weight)
    return Agent.create(
        policy,
        critic,
        reference=guide.policy if guide and (reference_weight or loss_terms) else None,
        loss_terms=tuple(terms.items()),
        calibration=_get_calibration(env, pretrained, guide, policy.teacher is not None),
    )


def _load_policy(env: HandEnv, source: PolicySource) -> Controller:
    controller = Controller.load(source, terms=env.observation_terms)
    controller.require_joints(env.dynamics.scene.hand.joints)
    for name, size in controller.policy.term_sizes.items():
        if env.term_sizes.get(name) != size:
            raise InputError(
                f"the pretrained policy reads the term {name!r} of size {size},"
                " which this environment does not have"
            )
    return controller


def _select_terms(env: HandEnv, names: Sequence[str] | None, has_teacher: bool) -> Terms:
    sizes = env.term_sizes | ({TEACHER_ACTION: env.action_size} if has_teacher else {})
    if names is None:
        names = list(env.config.actor_observations)
    if isinstance(names, str) or not names:
        raise InputError(f"observations must be a list of at least one term's name, not {names!r}")
    for name in names:
        require_known("observation term", name, sizes)
    return tuple((name, sizes[name]) for name in dict.fromkeys(names))


def _expand_actor(
    actor: Model, network: nn.Module | None, terms: Terms, outputs: int, key: jax.Array
) -> Model:
    """The pretrained actor's terms come first, and added ones follow."""
    kept = tuple(term for term in actor.terms if term in terms or term[0] == TEACHER_ACTION)
    added = tuple(term for term in terms if term not in actor.terms)
    expanded: Model | None = None
    if network is not None:
        expanded = expand_network(actor, create_model(network, kept + added, outputs, 0.01, key))
    elif kept == actor.terms and (not added or isinstance(actor.network, Network)):
        expanded = add_inputs(actor, sum(size for _, size in added), added)
    if expanded is None:
        sizes = ", ".join(f"{name}={value}" for name, value in describe(actor).items())
        raise InputError(
            f"the policy to start from has {sizes}; match it, or make it the reference"
        )
    return expanded


def _get_calibration(
    env: HandEnv, pretrained: Controller | None, reference: Controller | None, is_frozen: bool
) -> tuple[tuple[str, float], ...]:
    """Return the constants that the environment adopts from the pretrained networks."""
    if "backlash_scale" in env.dynamics.calibration:
        # A trainable network adapts to the environment's slack estimate. A frozen one cannot.
        frozen = pretrained if is_frozen else reference
        return (("backlash_scale", frozen.get_interface()["backlash_scale"]),) if frozen else ()
    scales = {x.get_interface()["action_scale"] for x in (pretrained, reference) if x}
    settings: Any = env.config.settings
    if scales and settings.action_scale != type(settings).action_scale:
        scales.add(settings.action_scale)
    if len(scales) > 1:
        raise InputError(
            "the pretrained policies and the environment need one action_scale, but have"
            f" {' and '.join(map(str, sorted(scales)))}"
        )
    return tuple(("action_scale", scale) for scale in scales)
