"""Edits of link masses and armatures, with the fields that MuJoCo's compiler derives from them.

A constraint's softness is proportional to an inverse weight (`dof_invweight0`, `body_invweight0`,
`tendon_invweight0`), which is a quadratic form of the inverse mass matrix at `qpos0`. `mj_setConst`
cannot run on MJX, and costs as much as a step on the C engine, so this module evaluates the forms.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from rfa.physics.scene import Scene
from rfa.physics.state import Edit

_contract = functools.partial(jnp.einsum, precision="highest")


class _MassMatrixTerms(NamedTuple):
    """The hand's mass matrix is block diagonal, with one padded block per kinematic tree."""

    links: np.ndarray  # body ids
    dofs: np.ndarray
    nominal: np.ndarray  # (trees, n, n)
    per_link: np.ndarray  # (links, trees, n, n): derivative by each link's mass factor
    per_dof: np.ndarray  # (dofs, trees, n, n): derivative by each armature
    # For each inverse weight field: its index, and (..., trees, n, n) coefficients of the inverse.
    forms: dict[str, tuple[np.ndarray, np.ndarray]]


def compute_inertia_edits(
    scene: Scene, armature: jax.Array, mass_factors: ArrayLike | None = None
) -> list[Edit]:
    """Return the edits that match recompiling the hand with other armatures and link masses.

    Args:
        scene: The nominal model.
        armature: Armature of every degree of freedom of the model in kg m², shape (nv,).
        mass_factors: Factor on the mass and inertia of every body, shape (nbody,). The entries of
            `armature` and `mass_factors` that belong to the object are ignored.
    """
    model, terms = scene.model, _get_mass_matrix_terms(scene)
    links, dofs = terms.links, terms.dofs
    added_armature = armature[dofs] - model.dof_armature[dofs]
    matrix = terms.nominal + _contract("d,dtij->tij", added_armature, terms.per_dof)
    edits = [Edit("dof_armature", dofs, armature[dofs])]
    if mass_factors is not None:
        factors = jnp.asarray(mass_factors)[links]
        masses = factors * model.body_mass[links]
        matrix += _contract("b,btij->tij", factors - 1, terms.per_link)
        subtrees = _get_subtree_mask(model)[np.ix_(links, links)]
        edits += [
            Edit("body_mass", links, masses),
            Edit("body_inertia", links, factors[:, None] * model.body_inertia[links]),
            Edit("body_subtreemass", links, jnp.sum(subtrees * masses, axis=1)),
        ]
    inverse = _invert(matrix)
    edits.append(Edit("dof_M0", dofs, _contract("dtij,tij->d", terms.per_dof, matrix)))
    return edits + [
        Edit(field, index, _contract("...tij,tij->...", coefficients, inverse))
        for field, (index, coefficients) in terms.forms.items()
        if index.size
    ]


def _invert(matrices: jax.Array) -> jax.Array:
    """Gauss-Jordan elimination of positive definite (..., n, n). LAPACK is slow at these sizes."""

    def eliminate(matrices: jax.Array, pivot: jax.Array) -> tuple[jax.Array, None]:
        unit = jnp.arange(matrices.shape[-1]) == pivot
        row, column = matrices[..., pivot, :], matrices[..., :, pivot]
        row = jnp.where(unit, 1, row) / row[..., pivot, None]
        reduced = jnp.where(unit, 0, matrices) - column[..., :, None] * row[..., None, :]
        return jnp.where(unit[:, None], row[..., None, :], reduced), None

    return jax.lax.scan(eliminate, matrices, jnp.arange(matrices.shape[-1]))[0]


@functools.cache
def _get_mass_matrix_terms(scene: Scene) -> _MassMatrixTerms:
    model, data = scene.model, mujoco.MjData(scene.model)
    mujoco.mj_forward(model, data)
    links = np.setdiff1d(np.arange(1, model.nbody), scene.object_body)
    dofs = np.setdiff1d(np.arange(model.nv), scene.object_dofs)
    trees = [dofs[model.dof_treeid[dofs] == tree] for tree in np.unique(model.dof_treeid[dofs])]
    selector = np.zeros((len(trees), max(map(len, trees)), model.nv))
    for block, tree in zip(selector, trees, strict=True):
        block[np.arange(len(tree)), tree] = 1

    def to_blocks(matrices: np.ndarray) -> np.ndarray:
        return selector @ matrices[..., None, :, :] @ selector.mT

    mass_matrix, jacobians = np.zeros((model.nv, model.nv)), np.zeros((len(links), 2, 3, model.nv))
    mujoco.mj_fullM(model, data, mass_matrix)
    for (translation, rotation), link in zip(jacobians, links, strict=True):
        mujoco.mj_jacBodyCom(model, data, translation, rotation, link)
    nominal = to_blocks(mass_matrix) + np.eye(selector.shape[1]) * ~selector.any(axis=2)[..., None]
    body_forms = to_blocks(jacobians.mT @ jacobians)
    principal = data.ximat[links].reshape(-1, 3, 3).mT @ jacobians[:, 1]
    per_link = model.body_mass[links, None, None, None] * body_forms[:, 0] + to_blocks(
        principal.mT @ (model.body_inertia[links, :, None] * principal)
    )
    per_dof = to_blocks(np.eye(model.nv)[dofs, :, None] * np.eye(model.nv)[dofs, None, :])
    tendons = np.zeros((model.ntendon, model.nv))
    mujoco.mju_sparse2dense(
        tendons, data.ten_J, model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
    )

    def calibrate(field: str, index: np.ndarray, form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scale `form` to give the compiled values, which hold MuJoCo's averages over axes."""
        values = np.einsum("...tij,tij->...", form, np.linalg.inv(nominal))
        scale = getattr(model, field)[index] / np.where(values > 0, values, np.inf)
        return index, form * scale[..., None, None, None]

    forms = {
        "dof_invweight0": (dofs, per_dof),
        "body_invweight0": (links, body_forms),
        "tendon_invweight0": (
            np.arange(model.ntendon),
            to_blocks(tendons[:, :, None] * tendons[:, None, :]),
        ),
    }
    forms = {field: calibrate(field, *form) for field, form in forms.items()}
    return _MassMatrixTerms(links, dofs, nominal, per_link, per_dof, forms)


def _get_subtree_mask(model: mujoco.MjModel) -> np.ndarray:
    """Row b is 1 at body b and at its descendants."""
    mask = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):  # parents come before their children
        mask[model.body_parentid[body]] += mask[body]
    return mask
