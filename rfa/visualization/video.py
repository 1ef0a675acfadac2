"""Panels side by side, as an MP4 or a GIF."""

import contextlib
import functools
import subprocess
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rfa.errors import InputError, require_extra, require_known
from rfa.files import write_atomically
from rfa.progress import progress_bar
from rfa.settings import require_number
from rfa.visualization.camera import Camera

MAX_PANELS = 6
_MAX_CAPTION_LENGTH = 30  # characters per line
_MAX_GIF_PIXELS = 10**9  # a GIF is assembled in memory
_GIF_DT = 0.1  # approximate seconds per frame; GIF durations are multiples of 0.01 s


def validate_video(out: Path, panel_count: int, size: int) -> int:
    """Reject invalid arguments. Return `size` rounded up to even, as H.264 requires."""
    require_known("video format", out.suffix.lower(), (".mp4", ".gif"))
    require_number("the number of policies", panel_count, int, 1, MAX_PANELS)
    require_number("size", size, int, 96, 1080)
    if out.suffix.lower() == ".mp4":
        require_extra("video", "imageio_ffmpeg")
    return size + size % 2


def write_video(
    traces: Mapping[str, Any],
    out: str | Path,
    size: int,
    progress: bool,
    *,
    dt: float,
    get_subject: Callable[[Any], Hashable],
    make_camera: Callable[[Any, int], Camera],
    render_panel: Callable[[Camera, str, Any, int], np.ndarray],
) -> None:
    """Write `render_panel(camera, name, trace, step)` for each trace, at steps of `dt` seconds.

    Traces with the same `get_subject(trace)` share one `make_camera(subject, size)`.
    """
    out = Path(out).expanduser()
    size, is_gif = validate_video(out, len(traces), size), out.suffix.lower() == ".gif"
    step_count = min(len(trace.qpos) for trace in traces.values())
    steps = range(0, step_count, round(_GIF_DT / dt) if is_gif else 1)
    if is_gif and len(steps) * len(traces) * size**2 > _MAX_GIF_PIXELS:
        raise InputError(f"a GIF may hold {_MAX_GIF_PIXELS:,} pixels in all; write an MP4")
    with contextlib.ExitStack() as stack:
        cameras = {
            each: stack.enter_context(contextlib.closing(make_camera(each, size)))
            for each in set(map(get_subject, traces.values()))
        }
        advance = stack.enter_context(progress_bar("render", len(steps), shown=progress))
        temporary_path = stack.enter_context(write_atomically(out))

        def generate_frames() -> Iterator[np.ndarray]:
            for frame_count, step in enumerate(steps, 1):
                yield np.hstack(
                    [render_panel(cameras[get_subject(t)], n, t, step) for n, t in traces.items()]
                )
                advance(frame_count)

        if is_gif:
            _write_gif(temporary_path, generate_frames(), steps.step * dt)
        else:
            _write_mp4(temporary_path, generate_frames(), (size * len(traces), size), dt)


def add_caption(pixels: np.ndarray, title: str, warning: str = "") -> np.ndarray:
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), image.height / 17
    write = functools.partial(draw.text, font_size=line, stroke_width=2, stroke_fill="white")
    # Truncate on the left, because the paths of policies differ in their suffixes.
    rows = (
        x if len(x) <= _MAX_CAPTION_LENGTH else "..." + x[3 - _MAX_CAPTION_LENGTH :]
        for x in title.splitlines()
    )
    write((line / 2, line / 3), "\n".join(rows), "black")
    write((line / 2, image.height - 1.5 * line), warning, "red")
    return np.asarray(image)


def _write_gif(path: Path, frames: Iterator[np.ndarray], seconds: float) -> None:
    first, *rest = (Image.fromarray(frame).quantize(64, method=2) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=round(1000 * seconds), loop=0)


def _write_mp4(path: Path, frames: Iterator[np.ndarray], size: tuple[int, int], dt: float) -> None:
    from imageio_ffmpeg import get_ffmpeg_exe

    # That package's own writer forks, which can deadlock beside JAX's threads.
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {1 / dt:g} -i -"
    flags = f"-y -loglevel error {source} -pix_fmt yuv420p".split()
    command = [get_ffmpeg_exe(), *flags, str(path.resolve())]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.writelines(frame.tobytes() for frame in frames)
    if process.returncode:
        raise OSError(f"ffmpeg could not write in {path.parent}")
