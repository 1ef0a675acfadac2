"""Videos and single frames of either task's traces."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image

from rfa.envs.shadow.scene import build_visual_spec
from rfa.errors import InputError
from rfa.evaluation.episode import Trace
from rfa.evaluation.report import METHODS
from rfa.physics.scene import CONTROL_DT, OBJECT, build_spec
from rfa.settings import require_number
from rfa.visualization.camera import Camera, View
from rfa.visualization.video import add_caption, write_video

SHADOW_VIEW = View(np.array([1.035, 0.88, 0.18]), 0.34, azimuth=90, elevation=-55)
_GOAL_POSITION = (1.115, 0.85, 0.2)
_RATE_STEPS = 60  # over which the displayed rate is averaged
_MAX_FRAME_BYTES = 2**31


def render(
    traces: Mapping[str, Any],
    out: str | Path,
    size: int = 320,
    progress: bool = True,
    camera: View | None = None,
) -> None:
    """Write a video with one captioned panel per trace.

    Args:
        traces: Traces of one task, by name.
        out: A .gif or .mp4 file.
        size: Each square panel's side in pixels, from 96 to 1,080.
        progress: Whether to show a progress bar.
        camera: The viewpoint. Default: the task's.
    """
    if len(set(map(type, traces.values()))) > 1:
        raise InputError("Dactyl's traces cannot share a video with the rotation task's")
    control_dt = next((float(np.diff(x.seconds[:2])[0]) for x in traces.values()), CONTROL_DT)
    write_video(
        *(traces, out, size, progress),
        dt=control_dt,
        get_subject=_get_subject,
        make_camera=lambda subject, size: _make_camera(subject, size, camera),
        render_panel=_render_panel,
    )


def render_frames(
    trace: Any,
    steps: Iterable[int] | None = None,
    camera: View | None = None,
    size: int = 320,
    output_directory: str | Path | None = None,
) -> np.ndarray:
    """Return RGB images of shape (steps, size, size, 3) and type uint8, at most 2 GiB in all.

    Args:
        trace: From `play` or `replay_episode`.
        steps: The trace's rows to render. Negative ones count from the end. Default: all.
        camera: The viewpoint. Default: the task's.
        size: The side in pixels, from 16 to 2,048.
        output_directory: If given, each image is also written there as `STEP.png`.
    """
    require_number("size", size, int, 16, 2048)
    row_count = len(trace.qpos)
    steps = list(range(row_count) if steps is None else steps)
    require_number("the number of steps", len(steps), int, 1, _MAX_FRAME_BYTES // (3 * size**2))
    for step in steps:
        require_number("a step", step, int, -row_count, row_count - 1)
    directory = Path(output_directory).expanduser() if output_directory else None
    paths = [directory / f"{step % row_count:05}.png" for step in steps] if directory else []
    if existing := next(filter(Path.exists, paths), None):
        raise InputError(f"{existing} exists already; remove it or choose another directory")
    with contextlib.closing(_make_camera(_get_subject(trace), size, camera)) as renderer:
        frames = np.stack([_render_image(renderer, trace, step) for step in steps])
    for path, frame in zip(paths, frames, strict=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(path)
    return frames


def _get_subject(trace: Any) -> Any:
    """Return the rotation trace's `Task`, or the name of the Shadow Hand's object."""
    return trace.task if isinstance(trace, Trace) else trace.object


def _make_camera(subject: Any, size: int, view: View | None) -> Camera:
    if isinstance(subject, str):
        # The model gains a copy of the object, whose orientation is the end of qpos.
        spec, default = build_visual_spec(subject), SHADOW_VIEW
        goal, geom = spec.worldbody.add_body(pos=_GOAL_POSITION), spec.geom(OBJECT)
        goal.add_joint(type=mujoco.mjtJoint.mjJNT_BALL)
        goal.add_geom(
            type=geom.type, size=geom.size, meshname=geom.meshname, material=geom.material
        )
    else:
        spec = build_spec(subject.hand, subject.object, subject.needs_play)
        target = subject.scene().object_rest - (0, 0, 0.015)
        default = View(target, 0.33, azimuth=205, elevation=-60)
    if not isinstance(view, View | None):
        raise InputError(f"camera must be an rfa.View, not {view!r}")
    changes = {name: x for name, x in (view or default)._asdict().items() if x is not None}
    return Camera(spec, default._replace(**changes), size)


def _render_image(camera: Camera, trace: Any, step: int) -> np.ndarray:
    qpos = trace.qpos[step]
    qpos = qpos if isinstance(trace, Trace) else np.append(qpos, trace.goal[step])
    faulted_joint = trace.failure.joint if trace.failure and trace.faulted[step] else None
    return camera.render_images(qpos, faulted_joint)


def _render_panel(camera: Camera, name: str, trace: Any, step: int) -> np.ndarray:
    if isinstance(trace, Trace):
        first = max(step - _RATE_STEPS, 0)
        rate = (trace.angle[step] - trace.angle[first]) / (max(step - first, 1) * CONTROL_DT)
        status = "dropped" if trace.dropped[step] else f"{round(rate)} deg/s"
    else:
        status = f"goals: {trace.goals[step]}" + ", dropped" * int(trace.dropped[step])
    warning = str(trace.failure) if trace.failure and trace.faulted[step] else ""
    title = f"{METHODS.get(name, name)}\n{status}"
    return add_caption(_render_image(camera, trace, step), title, warning)
