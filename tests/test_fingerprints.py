"""An identity changes with everything that changes a result, and with nothing else."""

import copy
import dataclasses
import functools
import importlib
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import rfa
from rfa.faults import modes
from rfa.faults.physical import PHYSICAL_MODES
from rfa.fingerprints import compute_fingerprint
from rfa.methods.stages import PretrainedModels, get_stage_identity
from rfa.physics.hand import LEAP
from rfa.training.run_directory import lock_run_directory

IMPORTS = "import dataclasses, enum, functools, types, jax, optax, rfa, numpy as np\n"
IMPORTS += "import jax.numpy as jnp, flax.linen as nn\n"
# Each defines `value`, whose behavior depends on K.
SOURCES = {
    "threshold": "value = lambda x, c: x + K * c.severity * (c.age > 60)",
    "global": "k = K\ndef value(x): return k * x",
    "helper": "def helper(x): return K * x\ndef value(x): return [helper(y) for y in x]",
    "nested": "k = K\ndef value(x): return (lambda: k * x)()",
    "closure": "value = (lambda k: lambda x: k * x)(K)",
    "default": "def value(x, k=K): return k * x",
    "keyword default": "def value(x, *, k=K): return k * x",
    "recursive": "def value(n): return K * value(n - 1) if n else 1",
    "partial": "value = functools.partial(jnp.clip, max=K)",
    "large array": "k = np.zeros(9999); k[5000] = K\nvalue = lambda x: x * k",
    "jax array": "k = jnp.full(3, K)\nvalue = lambda x: x * k",
    "random key": "k = jax.random.key(int(10 * K))\nvalue = lambda: jax.random.normal(k)",
    "dictionary": "k = {'a': [1, {K}]}\nvalue = lambda x: x * k['a']",
    "namespace": "k = types.SimpleNamespace(a=K)\nvalue = lambda x: x * k.a",
    "jit": "value = jax.jit(lambda x: K * x)",
    "vmap": "def f(x): return K * x\nvalue = jax.vmap(f)",
    "decorated": "@jax.vmap\ndef value(x): return K * x",
    "checkpoint": "value = jax.checkpoint(lambda x: K * x)",
    "custom_jvp": "value = jax.custom_jvp(lambda x: K * x)",
    "vectorize": "value = jnp.vectorize(lambda x: K * x)",
    "cache": "value = functools.cache(lambda x: K * x)",
    "library closure": "value = optax.linear_schedule(K, 0, 10)",
    "library function": "value = jnp.sin if K < 1 else jnp.cos",
    "library ufunc": "value = jnp.add if K < 1 else jnp.multiply",
    "library module": "m = jnp if K < 1 else jax.lax\nvalue = lambda x: m.round(x)",
    "chain": "value = rfa.chain(rfa.MODES[1].channel, rfa.stateless(lambda x, c: K * x))",
    "attribute": "class A:\n def __call__(self, x): return self.k * x\nvalue = A(); value.k = K",
    "slots": "class A:\n __slots__ = 'k',\nvalue = A(); value.k = K",
    "method": "class A:\n def f(self): return K\nclass B(A): pass\nvalue = B().f",
    "class attribute": "class A:\n k = K\nvalue = lambda x: A.k * x",
    "property": "class A:\n @property\n def k(self): return K\nvalue = A()",
    "static method": "class A:\n @staticmethod\n def f(): return K\nvalue = A",
    "dataclass": "@dataclasses.dataclass\nclass A:\n k: float = K\nvalue = A()",
    "enum": "class A(enum.Enum):\n k = K\nvalue = A.k",
    "flax": "class A(nn.Module):\n @nn.compact\n def __call__(self, x): return K * x\nvalue = A()",
    "flax field": "value = nn.Dense(int(10 * K))",
}


def evaluate_source(source, k=0.1, prefix=""):
    scope = {"__name__": "__main__"}
    exec(compile(prefix + IMPORTS + source.replace("K", str(k)), f"<{len(prefix)}>", "exec"), scope)
    return scope["value"]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_fingerprint_depends_on_behavior_only(source):
    expected = compute_fingerprint(evaluate_source(source))
    assert compute_fingerprint(evaluate_source(source, prefix="# moved\n\n")) == expected
    assert compute_fingerprint(evaluate_source(source, k=1.0)) != expected


def test_fingerprints_are_equal_in_another_process():
    code = "from test_fingerprints import *\n"
    code += "print(*(compute_fingerprint(evaluate_source(x)) for x in SOURCES.values()))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
    actual = {name: compute_fingerprint(evaluate_source(x)) for name, x in SOURCES.items()}
    assert dict(zip(SOURCES, output.decode().split(), strict=True)) == actual


def test_fingerprint_ignores_layout_and_detects_operators():
    plain, documented, negated = (
        compute_fingerprint(evaluate_source(f"def value(x: float):\n {body}"))
        for body in ("return x + x", "'''Add.'''\n return (x  # twice\n + x)", "return x - x")
    )
    assert plain == documented != negated


@pytest.mark.parametrize(
    "source",
    [
        "import user_faults\nvalue = lambda x: user_faults.scale(x)",
        "from user_faults import scale as value",
        "def value(x):\n from user_faults import scale\n return scale(x)",
    ],
)
def test_fingerprint_follows_referenced_module_attributes(source, tmp_path, monkeypatch):
    (tmp_path / "user_faults.py").write_text("GAIN = OTHER = 1\ndef scale(x): return GAIN * x")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "user_faults", raising=False)
    module, function = importlib.import_module("user_faults"), evaluate_source(source)
    original = compute_fingerprint(function)
    module.OTHER = 2
    assert compute_fingerprint(function) == original
    module.GAIN = 2
    assert compute_fingerprint(function) != original


def test_built_in_parts_have_their_recorded_fingerprints(monkeypatch):
    names = ["lock", "range", "dropout", "gain", "delay", "bias"]
    assert rfa.Task().identity() == {"modes": names}
    physical = rfa.Task(modes=PHYSICAL_MODES).identity()["modes"]
    assert physical == ["torque", "friction", "backlash", "encoder"]
    monkeypatch.setattr(modes, "LONGEST_LOCK", 300)
    assert rfa.Task().identity() != {"modes": names}


def add_offsets(target, context, weights):
    return target + context.severity * weights


@pytest.mark.parametrize("is_custom", [False, True])
def test_equal_tasks_have_equal_identities(is_custom):
    def make_task():
        if not is_custom:
            return rfa.Task()
        function = functools.partial(add_offsets, weights=jnp.linspace(0, 1, 16))
        mode = rfa.Mode("per-joint", rfa.stateless(function))
        return rfa.Task(object=rfa.Object("prism"), axis=(1, 2, 3), modes=[*rfa.MODES, mode])

    task = make_task()
    expected = task.identity()
    task.scene()
    equal_hand = dataclasses.replace(LEAP, mjcf=str(LEAP.mjcf), home=np.array(LEAP.home))
    for other in (
        make_task(),
        pickle.loads(pickle.dumps(task)),
        copy.deepcopy(task),
        dataclasses.replace(task, hand=equal_hand),
    ):
        assert other.identity() == expected


def test_hand_identity_covers_included_files_and_meshes_but_not_paths(tmp_path):
    vertices = "v 0 0 0\nv {0} 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"

    def get_identity(name, kp=3, length=1, comment=""):
        (directory := tmp_path / name).mkdir()
        shutil.copy(LEAP.mjcf, directory / "leap.xml")
        (directory / "stand.obj").write_text(vertices.format(length))
        (directory / "extra.xml").write_text(
            f'<mujoco><!--{comment}--><asset><mesh file="stand.obj"/></asset><worldbody>'
            '<body pos="5 5 5"><joint name="extra"/><geom type="mesh" mesh="stand"/></body>'
            f'</worldbody><actuator><position joint="extra" kp="{kp}"/></actuator></mujoco>'
        )
        (directory / "hand.xml").write_text(
            '<mujoco><include file="leap.xml"/><include file="extra.xml"/></mujoco>'
        )
        return rfa.Task(dataclasses.replace(LEAP, mjcf=directory / "hand.xml")).identity()

    original = get_identity("original")
    assert get_identity("moved", comment="moved") == original
    assert get_identity("kp", kp=3.001) != original != get_identity("mesh", length=1.01)


@pytest.mark.parametrize(
    ("stage", "unused", "used"),
    [
        ("healthy", {"rfa_steps": 9, "max_severity": 0.5, "sampling": "cells"}, {"width": 8}),
        ("healthy", {"reference_weight": 0, "restart_std": 1}, {"hard_starts": False}),
        ("fidr", {"sampling": "cells", "teacher_action": True}, {"fidr_sampling": "cells"}),
        ("fidr", {"healthy_steps": 9, "initial_std": 1}, {"restart_std": 1}),
        ("rfa", {"fidr_steps": 9, "fidr_sampling": "cells"}, {"success_velocity_threshold": 9}),
    ],
)
def test_stage_identity_holds_only_the_settings_it_reads(stage, unused, used, config, tmp_path):
    def open_run(task=None, **changes):
        changed = rfa.preset(config, **changes)
        with lock_run_directory(
            tmp_path, get_stage_identity(stage, changed, PretrainedModels(), task or rfa.Task())
        ):
            pass

    open_run()
    open_run(repeats=7, suite="paper", **unused)
    with pytest.raises(rfa.InputError, match=f"another configuration: {next(iter(used))}"):
        open_run(**used)
    if stage == "healthy":
        open_run(rfa.Task(modes=rfa.MODES[:1]))
    with pytest.raises(rfa.InputError, match="another configuration"):
        open_run(rfa.Task(modes=PHYSICAL_MODES if stage == "healthy" else rfa.MODES[:1]))
