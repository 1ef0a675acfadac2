"""Function-preserving growth of a `Network`: more inputs, dense units or LSTM units."""

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from rfa.policies.model import Model, Terms
from rfa.policies.networks import Network
from rfa.policies.normalization import Normalizer

_ADDED_TIME_CONSTANTS = (3, 200)  # control steps


def add_inputs(model: Model, count: int, terms: Terms = ()) -> Model:
    """Return the same function of `count` more inputs, which come last and are named by `terms`."""
    if not count:
        return model
    encoder = model.params["encoder"]
    encoder = encoder | {"kernel": jnp.pad(encoder["kernel"], ((0, count), (0, 0)))}
    return model.replace(
        params=model.params | {"encoder": encoder},
        normalizer=jax.tree.map(jnp.append, model.normalizer, Normalizer.create(count)),
        terms=model.terms + terms,
    )


def expand_network(model: Model, target: Model) -> Model | None:
    """Return `model`'s function in the shape of `target`, or None if `target` cannot hold it."""
    old, new = model.network, target.network
    if target.terms[: len(model.terms)] != model.terms or target.inputs < model.inputs:
        return None
    if not (isinstance(old, Network) and isinstance(new, Network)):
        shapes = [jax.tree.map(jnp.shape, each.params) for each in (model, target)]
        return (
            target.replace(params=model.params, normalizer=model.normalizer)
            if shapes[0] == shapes[1]
            else None
        )
    if (old.outputs, old.mixer) != (new.outputs, new.mixer):
        return None
    widened = add_inputs(model, target.inputs - model.inputs, target.terms[len(model.terms) :])
    if (old.width, old.memory) == (new.width, new.memory):
        return widened
    if not old.mixer or old.width > new.width or old.memory > new.memory:
        return None
    params = _embed_parameters(model, target, old, new)
    return target.replace(params=params, normalizer=widened.normalizer)


def _embed_parameters(model: Model, target: Model, old: Network, new: Network) -> dict:
    """The added units keep their weights from `target`, and no existing unit reads them."""
    dense, recurrent = np.arange(old.width), np.arange(old.memory)
    gates = (new.memory * np.arange(4)[:, None] + recurrent).ravel()
    indices = {  # of the existing rows and columns in each layer of `target`
        "encoder": (np.arange(model.inputs), dense),
        "lstm/input": (dense, gates),
        "lstm/recurrent": (recurrent, gates),
        "mixer": (np.append(dense, new.width + recurrent), dense),
        "head": (dense, np.arange(old.outputs)),
    }
    params = flatten_dict(target.params, sep="/")
    if 0 < old.memory < new.memory:
        # Chrono initialization (Tallec and Ollivier, 2018): added units integrate for longer.
        forget_bias = jnp.log(jnp.geomspace(*_ADDED_TIME_CONSTANTS, new.memory - old.memory))
        bias = params["lstm/input/bias"].reshape(4, -1)
        bias = bias.at[:2, old.memory :].set(jnp.stack([-forget_bias, forget_bias - 1]))
        params["lstm/input/bias"] = bias.ravel()
    for name, values in flatten_dict(model.params, sep="/").items():
        rows, columns = indices[name.removesuffix("/kernel").removesuffix("/bias")]
        index = columns if values.ndim == 1 else np.ix_(rows, columns)
        params[name] = params[name].at[..., columns].set(0).at[index].set(values)
    return unflatten_dict(params, sep="/")
