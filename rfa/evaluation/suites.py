"""The benchmark's suites, and the sampling of their episodes."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfa.config import MAX_REPEATS, MAX_SEED
from rfa.envs.simulator import EpisodeParams
from rfa.envs.task import PAPER, Task
from rfa.errors import InputError, require_known
from rfa.faults.injector import HEALTHY, NEVER, Fault
from rfa.faults.modes import MODES
from rfa.faults.physical import PHYSICAL_MODES
from rfa.physics.parameters import PhysicsParams
from rfa.physics.starts import settle_starts
from rfa.progress import progress_bar
from rfa.settings import require_number

_CHUNK_SIZE = 1152  # episodes whose starts settle together


@dataclass(frozen=True, eq=False)
class Suite:
    """A grid of (mode, joint, severity) cells, and the conditions of their episodes.

    Attributes:
        name: Its name in messages.
        task: The hand, object, axis and modes.
        severities: From 0 to 1.
        onsets: The first and the last possible onset, in control steps.
        window: Control steps from the onset over which the rate is measured.
        margin: If above 0, the fault ends with the window, and the rates over this many steps
            before and after it are measured too.
        joints_at_once: The cell's joint, plus others that get random faults at the same onset.
        physics_params: Factors on the model's physics.
        sensor_noise: The standard deviation of each joint reading, in rad.
        stride: Only every `stride`-th cell is used.
        caveat: Text for the caption of its table.
    """

    name: str
    task: Task = PAPER
    severities: tuple[float, ...] = (0.25, 0.5, 0.75)
    onsets: tuple[int, int] = (60, 120)
    window: int = 300
    margin: int = 0
    joints_at_once: int = 1
    physics_params: PhysicsParams = field(default_factory=PhysicsParams)
    sensor_noise: float = 0.0
    stride: int = 1
    caveat: str = ""

    def __post_init__(self) -> None:
        for severity in self.severities or [None]:
            require_number("a severity", severity, float, 0, 1)
        require_number("the first onset", self.onsets[0], int, self.margin, self.onsets[1])
        require_number("window", self.window, int, 1, 10**6)
        require_number("joints_at_once", self.joints_at_once, int, 1, len(self.task.hand.joints))
        if self.physics_params.size != 1 and self.task.object.vertices is not None:
            raise InputError(f"suite {self.name} cannot resize a mesh; change the object's width")

    @property
    def length(self) -> int:
        """Of an episode, in control steps from its onset."""
        return self.window + self.margin

    def on(self, task: Task) -> Suite:
        """The same test of another task. A suite of other faults than the paper's keeps those."""
        if self.task.modes != MODES:
            task = dataclasses.replace(task, modes=self.task.modes)
        return dataclasses.replace(self, task=task)

    def shortened(self) -> Suite:
        """Return a smoke test of this suite: a few short episodes."""
        caveat = "A smoke test of a few short episodes: these are not benchmark scores."
        margin = min(self.margin, 5)
        short = {"onsets": (5, 10), "window": 30, "margin": margin, "stride": 25, "caveat": caveat}
        return dataclasses.replace(self, **short)  # type: ignore[arg-type]


SUITES = {
    suite.name: suite
    for suite in (
        Suite("paper"),
        Suite("other-severities", severities=(0.35, 0.65, 0.9)),
        Suite("two-joints", joints_at_once=2),
        Suite("three-joints", joints_at_once=3),
        Suite("physical", Task(modes=PHYSICAL_MODES)),
        Suite("recovery", onsets=(210, 240), margin=150),
        Suite("slippery", physics_params=PhysicsParams(friction=2 / 3, fingertip_friction=0.75)),
        Suite("sticky", physics_params=PhysicsParams(friction=1.5, fingertip_friction=1.25)),
        Suite("light", physics_params=PhysicsParams(mass=0.6)),
        Suite("heavy", physics_params=PhysicsParams(mass=1.5)),
        Suite("small", physics_params=PhysicsParams(size=0.92)),
        Suite("large", physics_params=PhysicsParams(size=1.08)),
        Suite("noisy", sensor_noise=0.02),
        Suite("smoke").shortened(),
    )
}


def find_suite(suite: str | Suite, task: Task | None = None) -> Suite:
    if isinstance(suite, str):
        require_known("suite", suite, SUITES)
        suite = SUITES[suite]
    return suite if task is None or task is PAPER else suite.on(task)


class Plan(NamedTuple):
    """A suite's episodes: each one's cell, side and onset, and its scenario with the fault."""

    mode: np.ndarray
    joint: np.ndarray
    severity: np.ndarray
    side: np.ndarray
    onset: np.ndarray
    episode_params: EpisodeParams

    def healthy(self) -> EpisodeParams:
        """The same starts, onsets and noise, with no fault."""
        fault = self.episode_params.fault
        return self.episode_params._replace(fault=fault._replace(mode=0 * fault.mode + HEALTHY))


def plan(suite: Suite, repeats: int, seed: int, progress: bool = False) -> Plan:
    """Episode i depends on `seed` and i alone, so more repeats only add episodes."""
    require_number("repeats", repeats, int, 1, MAX_REPEATS)
    count, chunks = repeats * len(_list_cells(suite)), []
    with progress_bar("starts", count, shown=progress and count > _CHUNK_SIZE) as advance:
        for first in range(0, count, _CHUNK_SIZE):
            indices = range(first, min(first + _CHUNK_SIZE, count))
            chunks.append(plan_episodes(suite, indices, seed))
            advance(indices.stop)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _list_cells(suite: Suite) -> list[tuple]:
    counts = len(suite.task.modes), len(suite.task.hand.joints)
    return list(itertools.product(*map(range, counts), suite.severities))[:: suite.stride]


def plan_episodes(suite: Suite, indices: range, seed: int) -> Plan:
    require_number("seed", seed, int, 0, MAX_SEED)
    grid = _list_cells(suite)
    cells = [  # sides alternate between cells and between repeats
        (*grid[index % len(grid)], 1 - 2 * (sum(divmod(index, len(grid))) % 2)) for index in indices
    ]
    mode, joint, severity, side = map(np.array, zip(*cells, strict=True))
    rngs = [np.random.default_rng([seed, index]) for index in indices]
    onset = np.array([rng.integers(*suite.onsets, endpoint=True) for rng in rngs])
    keys = jnp.asarray(np.array([rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs]))
    start = settle_starts(suite.task.scene(), rngs, suite.physics_params)
    faults = [_per_joint(suite, cell, rng) for cell, rng in zip(cells, rngs, strict=True)]
    modes, severities, sides = np.stack(faults, axis=1)
    end = onset[:, None] + suite.window if suite.margin else NEVER
    fault = Fault.on(modes != HEALTHY, modes, severities, sides, onset[:, None], end)
    physics_params, noise, push = jax.tree.map(
        lambda value: np.full((len(cells), *np.shape(value)), value, np.float32),
        (suite.physics_params, suite.sensor_noise, 0.0),
    )
    episode_params = jax.device_get(EpisodeParams(start, fault, physics_params, noise, push, keys))
    return Plan(mode, joint, severity, side, onset, episode_params)


def _per_joint(suite: Suite, cell: tuple, rng: np.random.Generator) -> np.ndarray:
    """An episode's (mode, severity, side) for each joint."""
    mode, joint, severity, side = cell
    fault = np.tile([HEALTHY, 0.0, 1.0], (len(suite.task.hand.joints), 1))
    fault[joint] = mode, severity, side
    for _ in range(suite.joints_at_once - 1):
        other = rng.choice(np.flatnonzero(fault[:, 0] == HEALTHY))
        fault[other] = [rng.choice(x) for x in (len(suite.task.modes), suite.severities, (1, -1))]
    return fault.T
