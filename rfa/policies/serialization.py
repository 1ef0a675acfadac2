"""Weights on disk: an .npz of plain arrays with a JSON header. Nothing is pickled."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib import format as npy

from rfa.errors import InputError
from rfa.files import ASSETS, save_file
from rfa.fingerprints import compute_fingerprint
from rfa.policies.custom_network import CustomNetwork
from rfa.policies.model import Model, create_model
from rfa.policies.networks import Network
from rfa.policies.policy import TEACHER_ACTION, Policy

FORMAT_VERSION = 1
MAX_BYTES = 2**31  # unpacked
_ENCRYPTED_FLAG = 0x1
_READ_ERRORS = (
    *(ValueError, KeyError, TypeError, EOFError, OverflowError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error),
)
_SIZES = ("outputs", "width", "memory", "mixer")


def write(
    path: Path,
    kind: str,
    header: dict[str, Any],
    weights: Any,
    compressed: bool = False,
    overwrite: bool = False,
) -> None:
    header = {"format": kind, "version": FORMAT_VERSION, **header}
    arrays: dict[str, Any] = {entry(key): x for key, x in jax.tree.leaves_with_path(weights)}
    save = np.savez_compressed if compressed else np.savez
    save(buffer := io.BytesIO(), header=np.array(json.dumps(header)), **arrays)
    save_file(path, buffer.getvalue(), overwrite, _have_equal_entries)


def _have_equal_entries(first: bytes, second: bytes) -> bool:
    try:
        return _hash_entries(io.BytesIO(first)) == _hash_entries(io.BytesIO(second))
    except _READ_ERRORS:
        return False


def compute_file_fingerprint(path: Path) -> str | None:
    """Hash the header and the arrays of the archive at `path`. Return None if there is no file."""
    try:
        return _hash_entries(path) if path.exists() else None
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _hash_entries(file: Path | io.BytesIO) -> str:
    with zipfile.ZipFile(file) as archive:
        _validate_sizes(archive)
        names = sorted(archive.namelist())
        return compute_fingerprint([(n, hashlib.sha256(archive.read(n)).digest()) for n in names])


def _validate_sizes(archive: zipfile.ZipFile) -> None:
    """NumPy allocates the size that an entry declares before it reads any data."""
    if sum(info.file_size for info in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes")
    for info in archive.infolist():
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise ValueError(f"{info.filename} is encrypted")
        with archive.open(info) as file:
            if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                continue
            is_version_1 = file.read(2) == b"\x01\x00"
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        byte_count = math.prod(shape) * max(dtype.itemsize, 1)
        if not 0 <= byte_count <= info.file_size:
            raise ValueError(
                f"{info.filename} declares {byte_count:,} bytes but holds {info.file_size:,}"
            )


@contextlib.contextmanager
def open_archive(
    path: Path, *kinds: str, max_version: int = FORMAT_VERSION
) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """Yield a file's header and arrays. Any invalid content raises `InputError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            _validate_sizes(archive)
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            if header["format"] not in kinds:
                raise ValueError(f"it holds an {header['format']}")
            if header["version"] not in range(1, max_version + 1):
                raise InputError(f"{path} has format version {header['version']}: upgrade rfa")
            yield header, arrays
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged or is not an {kinds[0]}: {error}") from error


def locate(source: str | Path, pretrained: Sequence[str], kind: str) -> Path:
    """Return the file of a `pretrained` name, a training's directory or a path."""
    if source in pretrained:
        return ASSETS / "policies" / f"{source}.npz"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a {kind} is given by its name or its path, not by {source!r}")
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        options = ", ".join([*pretrained, "a training's directory"])
        raise InputError(f"no {kind} {str(source)!r}: give {options} or a file")
    name = f"{kind}.npz"
    if not (path / name).is_file():
        nested = [str(file.parent) for file in sorted(path.glob(f"*/{name}"))]
        hint = f"; try {' or '.join(nested[:3])}" * bool(nested)
        raise InputError(f"{path} holds no finished {kind}{hint}")
    return path / name


def describe(model: Model) -> dict[str, Any]:
    network = model.network
    if isinstance(network, CustomNetwork):
        sizes = {"outputs": network.outputs, "custom": type(network.module).__name__}
    else:
        sizes = {name: getattr(network, name) for name in _SIZES}
    return {"inputs": model.inputs} | sizes | ({"terms": model.terms} if model.terms else {})


def _read_model(
    description: dict[str, Any], module: nn.Module | None, arrays: Mapping, prefix: str
) -> Model:
    """Return the model that `describe` gave this description for. `module` is a custom network."""
    if "custom" not in description:
        network = Network(**{name: description[name] for name in _SIZES if name in description})
        if module is not None:
            raise InputError(f"the stored {prefix[:-1]} is the built-in network; pass no module")
        module = network
    inputs = tuple(map(tuple, description.get("terms", ()))) or description["inputs"]
    template = _get_template(module, inputs, description["outputs"])
    own = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
    shapes = {entry(key): leaf.shape for key, leaf in jax.tree.leaves_with_path(template)}
    if "custom" in description and shapes != {name: x.shape for name, x in own.items()}:
        raise InputError(
            f"the weights of this {type(module).__name__} differ in their names or shapes from"
            f" those of the stored {description['custom']}"
        )
    return fill(template, own)


@functools.lru_cache  # tracing takes most of the time of a load
def _get_template(module: nn.Module, inputs: Any, outputs: int) -> Model:
    return jax.eval_shape(lambda: create_model(module, inputs, outputs, 1.0, jax.random.PRNGKey(0)))


def fill(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """`template` with each leaf replaced by the stored array of its name."""

    def stored(key: tuple, leaf: Any) -> jax.Array:
        array = arrays[entry(key)]
        if array.shape != leaf.shape or not np.isfinite(array).all():
            raise ValueError(f"{entry(key)} is not a finite array of shape {leaf.shape}")
        return jnp.asarray(array, leaf.dtype)

    return jax.tree.map_with_path(stored, template)


def describe_policy(policy: Policy) -> dict[str, Any]:
    return {
        "actor": describe(policy.actor),
        "teacher": policy.teacher and describe(policy.teacher),
        "residual_scale": policy.residual_scale,
        "bins": policy.bins,
    }


def migrate_policy_header(header: dict[str, Any], term_sizes: dict[str, int]) -> dict[str, Any]:
    """Name a version 1 policy's inputs, which are a prefix of the terms in `term_sizes`."""
    header = {"bins": 0, "extra_terms": [], **header}
    for role in ("actor", "teacher") if header["teacher"] else ("actor",):
        reads_teacher = role == "actor" and header["reads_teacher"]
        suffix = [(TEACHER_ACTION, len(header["joints"]))] * reads_teacher
        prefixes = itertools.accumulate([term] for term in term_sizes.items())
        by_size = {sum(size for _, size in terms + suffix): terms + suffix for terms in prefixes}
        header[role] = header[role] | {"terms": by_size[header[role]["inputs"]]}
    return header


def read_policy(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray], modules: dict[str, nn.Module | None]
) -> Policy:
    """Return the policy that `describe_policy` gave this header for. `modules` are by role."""
    actor, teacher = (
        header[role] and _read_model(header[role], modules[role], arrays, f"{role}/")
        for role in ("actor", "teacher")
    )
    log_std = fill({"log_std": jnp.zeros(len(header["joints"]))}, arrays)["log_std"]
    return Policy(actor, log_std, teacher, header["residual_scale"], header["bins"])


def compute_weights_fingerprint(weights: Any) -> str:
    """Changes with any array in `weights`."""
    data = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(weights))
    return hashlib.sha256(data).hexdigest()[:16]


def save_critic(path: Path, critic: Model) -> None:
    write(path, "rfa critic", describe(critic), critic, overwrite=True)


def load_critic(path: Path) -> Model | None:
    """Return None for a custom network, whose code the file does not hold."""
    with open_archive(path, "rfa critic") as (header, arrays):
        return None if "custom" in header else _read_model(header, None, arrays, "")


def entry(key: tuple) -> str:
    """The name in a file of the array at this path of a tree."""
    name = jax.tree_util.keystr(key, simple=True, separator="/")
    return re.sub(r"^((actor|teacher)/)?normalizer/", r"\1normaliser/", name)  # as in version 1
