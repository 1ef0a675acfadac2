import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from conftest import draws, environment
from PIL import Image, ImageSequence

import rfa
from rfa.cli import main
from rfa.visualization import episodes, video

pytestmark = draws
FAILURE = rfa.Failure("bias", "mf_mcp", onset=0.5)


@pytest.fixture(scope="module")
def traces():
    return {name: rfa.play(name, FAILURE, seconds=1) for name in ("healthy", "rfa")}


def test_policies_get_same_episode(traces):
    healthy, residual = traces.values()
    np.testing.assert_allclose(healthy.qpos[0], residual.qpos[0], atol=0.08)
    assert healthy.faulted.tolist() == [False] * 15 + [True] * 15
    gap = np.abs(residual.delivered - residual.nominal) > 1e-6
    assert np.argwhere(gap).tolist() == [[step, 4] for step in range(15, 30)]
    assert len(rfa.plot(traces).axes[0].lines) == 3


def test_faulted_joint_is_highlighted_from_onset(tmp_path):
    def render_frames(*fault):
        out = tmp_path / f"{len(fault)}.gif"
        main(["render", "rfa", "--out", str(out), *"--seconds 1 --size 128".split(), *fault])
        return np.array([f.convert("RGB") for f in ImageSequence.Iterator(Image.open(out))], int)

    # At this severity the fault does not change the trajectory.
    highlighted = render_frames(*"--mode bias --joint mf_mcp --severity 1e-9 --onset 0.5".split())
    plain = render_frames("--mode", "none")
    assert highlighted.shape == (10, 128, 128, 3) and (plain[0] != plain[-1]).mean() > 0.05
    reddened = (plain - highlighted)[:, 30:105, :, 1] > 50  # between the captions
    assert not reddened[:5].any() and (reddened[5:].sum(axis=(1, 2)) > 30).all()


def test_truncated_captions_keep_distinct_suffixes():
    black_image = np.zeros((320, 320, 3), "u1")
    first, second = (
        video.add_caption(black_image, "runs/" * 20 + stage) for stage in ("fidr", "rfa")
    )
    assert (first != second).any()


def test_mp4_has_one_panel_per_policy(traces, tmp_path):
    rfa.render(traces, tmp_path / "a video; really.mp4", size=97)
    metadata, *frames = imageio_ffmpeg.read_frames(tmp_path / "a video; really.mp4")
    assert (metadata["size"], metadata["fps"], len(frames)) == ((196, 98), 30, 30)


def test_failed_render_preserves_existing_file(traces, tmp_path, monkeypatch):
    (out := tmp_path / "video.gif").write_text("earlier")
    monkeypatch.setattr(episodes, "_render_panel", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rfa.render(traces, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_missing_backend_error_names_package():
    code = "from rfa.visualization.context import create_gl_context; create_gl_context(1, 1)"
    broken_environment = environment(PYOPENGL_PLATFORM="glx")  # which both backends reject
    result = subprocess.run(
        [sys.executable, "-c", code], env=broken_environment, capture_output=True
    )
    assert b"InputError" in result.stderr and b"apt install libosmesa6" in result.stderr
