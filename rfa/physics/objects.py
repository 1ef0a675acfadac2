"""The objects that a hand can hold."""

import functools
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from rfa.errors import InputError, require_known
from rfa.files import ASSETS
from rfa.settings import require_number

SHAPES = ("cube", "sphere", "cylinder", "prism", "mesh")
_CUBE_WIDTH = 0.07  # of assets/cube.xml
_MAX_HULL_VERTICES = 64


@dataclass(frozen=True, eq=False)
class Object:
    """The object that the hand holds. The defaults are the benchmark's cube.

    Attributes:
        shape: "cube", "sphere", "cylinder", "prism" or "mesh".
        width: The side or diameter in m. A mesh is scaled to this longest side.
        height: Of an upright cylinder or prism, in m. Default: `width`.
        sides: Of a prism.
        mesh: An OBJ or STL file, whose convex hull is used.
        mass: In kg.
        friction: Sliding friction against the hand.
    """

    shape: str = "cube"
    width: float = _CUBE_WIDTH
    height: float | None = None
    sides: int = 8
    mesh: str | Path | None = None
    mass: float = 0.108
    friction: float = 0.6

    def __post_init__(self) -> None:
        require_known("shape", self.shape, SHAPES)
        require_number("width", self.width, float, 0.005, 0.5)
        require_number("sides", self.sides, int, 3, 16)
        require_number("mass", self.mass, float, 0.001, 10)
        require_number("friction", self.friction, float, 0.01, 5)
        if self.height is not None:
            require_number("height", self.height, float, 0.005, 0.5)
            if self.shape not in ("cylinder", "prism"):
                raise InputError(f"only a cylinder or a prism has a height, not a {self.shape}")
        if (self.shape == "mesh") != (self.mesh is not None):
            raise InputError('shape="mesh" and mesh=FILE go together')

    @functools.cached_property
    def vertices(self) -> np.ndarray | None:
        """About the center, for the shapes that MuJoCo holds as a mesh."""
        if self.mesh is not None:
            points = _read_mesh(Path(self.mesh).expanduser())
            return points * self.width / np.ptp(points, axis=0).max()
        if self.shape != "prism":
            return None
        turns = np.linspace(0, 2 * np.pi, self.sides, endpoint=False)
        ends = (-self.depth, self.depth)
        radius = self.width / 2
        return np.array([(radius * np.cos(a), radius * np.sin(a), z) for z in ends for a in turns])

    @property
    def depth(self) -> float:
        """From the center down to the underside."""
        if self.shape == "mesh" and self.vertices is not None:
            return float(-self.vertices[:, 2].min())
        return (self.height or self.width) / 2

    def spec(self) -> mujoco.MjSpec:
        """A model whose body, free joint and one colliding geom are each named "object"."""
        spec = mujoco.MjSpec.from_file(str(ASSETS / "cube.xml"))
        solid, *faces = spec.geoms
        solid.mass, solid.friction[0] = self.mass, self.friction
        for geom in spec.geoms:
            geom.size *= self.width / _CUBE_WIDTH
            geom.pos *= self.width / _CUBE_WIDTH
        if self.shape == "cube":
            return spec
        if self.vertices is None:
            solid.type = getattr(mujoco.mjtGeom, f"mjGEOM_{self.shape.upper()}")
            solid.size = self.width / 2, self.depth, 0
        else:
            points = self.vertices.ravel()
            spec.add_mesh(name="object", uservert=points, maxhullvert=_MAX_HULL_VERTICES)
            solid.type, solid.meshname = mujoco.mjtGeom.mjGEOM_MESH, "object"
        # The faces' colors become dots that stand out of the shape, so that its turning shows.
        for face in faces:
            face.type, face.size = mujoco.mjtGeom.mjGEOM_SPHERE, (self.width / 8, 0, 0)
            face.pos *= 0.85 * np.array([1, 1, 2 * self.depth / self.width])
        return spec


def _read_mesh(path: Path) -> np.ndarray:
    """A file's vertices in its own orientation, about the center of their convex hull."""
    spec = mujoco.MjSpec()
    hull = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
    spec.add_mesh(name="object", file=str(path.resolve()), inertia=hull)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="object")
    try:
        model = spec.compile()
    except ValueError as error:
        raise InputError(f"cannot load the mesh {path}: {error}") from error
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, model.mesh_quat[0])
    return model.mesh_vert @ axes.reshape(3, 3).T


CUBE = Object()
