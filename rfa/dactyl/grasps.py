"""Contacts between the hand and the block, and their classification into grasps."""

import copy
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np

from rfa.config import MAX_SEED
from rfa.dactyl.states import States, collect_states
from rfa.envs.shadow.scene import FINGERS, scene
from rfa.policies.controller import Controller
from rfa.policies.reorientation_controller import load_block_policy
from rfa.settings import require_number

PRECISION = {2: "pinch", 3: "tripod", 4: "quadpod", 5: "five-finger precision"}
GRASPS = (*PRECISION.values(), "power", "resting", "without the thumb", "loose")
MAX_STATES = 10**6
_MAX_GAP = 0.001  # m between two geoms that count as in contact
_LINKS = ("proximal", "middle", "distal")

Contacts = set[tuple[str, str]]  # (finger, link), or ("palm", "")


def count_grasps(
    policy: str | Path | Controller,
    states: int = 4000,
    seed: int = 0,
    backend: str = "auto",
    progress: bool = True,
) -> dict[str, dict[str, float]]:
    """Count contacts and grasp types in states of fully randomized trials.

    Args:
        policy: A block policy: anything that `Controller.load` takes.
        states: The number of states to sample, at most 1,000,000.
        seed: The random seed of the trials.
        backend: The physics engine: "cpu", "mjx" or "auto".
        progress: Whether to show a progress bar.

    Returns:
        Percentages of states: under "touch", those in which each finger or the palm is within 1 mm
        of the block; under "precision", the same among precision grasps; under "grasp", each type.
    """
    require_number("states", states, int, 1, MAX_STATES)
    require_number("seed", seed, int, 0, MAX_SEED)
    rng = np.random.default_rng(seed)
    state_contacts = find_contacts(
        collect_states(load_block_policy(policy), states, rng, False, backend, progress)
    )
    grasps = Counter(map(classify_grasp, state_contacts))
    return {
        "touch": _compute_contact_percentages(state_contacts),
        "precision": _compute_contact_percentages(
            [each for each in state_contacts if classify_grasp(each) in PRECISION.values()]
        ),
        "grasp": {name: 100 * grasps[name] / states for name in GRASPS},
    }


def find_contacts(states: States) -> list[Contacts]:
    """Return, for each state, the links within 1 mm of the block."""
    model, block = copy.copy(scene().model), scene().object_geom
    data, nominal_size, state_contacts = mujoco.MjData(model), model.geom_size[block].copy(), []
    parts = {f"{short}{link}": (name, link) for name, short in FINGERS.items() for link in _LINKS}
    parts |= dict.fromkeys(("palm0", "palm1", "lfmetacarpal", "wrist"), ("palm", ""))
    geoms = {model.geom(f"robot0:C_{name}").id: part for name, part in parts.items()}
    for data.qpos, size in zip(states.qpos, states.size, strict=True):
        model.geom_size[block] = size * nominal_size
        mujoco.mj_kinematics(model, data)
        gaps = (mujoco.mj_geomDistance(model, data, x, block, 2 * _MAX_GAP, None) for x in geoms)
        state_contacts.append(
            {part for part, gap in zip(geoms.values(), gaps, strict=True) if gap < _MAX_GAP}
        )
    return state_contacts


def classify_grasp(contacts: Contacts) -> str:
    """A precision grasp opposes the thumb to other fingers, without palm or proximal contact."""
    fingers = {finger for finger, _ in contacts} - {"palm"}
    if any(link in ("", "proximal") for _, link in contacts):
        return "power" if "thumb" in fingers and len(fingers) >= 3 else "resting"
    if len(fingers) < 2:
        return "loose"
    return PRECISION[len(fingers)] if "thumb" in fingers else "without the thumb"


def _compute_contact_percentages(state_contacts: list[Contacts]) -> dict[str, float]:
    counts = Counter(part for contacts in state_contacts for part in {part for part, _ in contacts})
    return {
        part: 100 * counts[part] / len(state_contacts)
        for part in (*FINGERS, "palm")
        if state_contacts
    }
