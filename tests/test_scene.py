import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rfa.physics.hand import LEAP
from rfa.physics.parameters import PhysicsParams
from rfa.physics.rotations import compute_rotation_vector, quaternion_to_matrix
from rfa.physics.scene import build_spec, get_benchmark_scene
from rfa.physics.starts import settle_starts


def test_scene_has_the_benchmark_parameters():
    model = get_benchmark_scene().model
    assert (model.nq, model.nu, model.ngeom, model.nexclude) == (23, 16, 35, 30)
    assert model.opt.timestep == 1 / 120
    assert model.body_mass.sum() == pytest.approx(0.857)
    assert [model.joint(i).name for i in range(16)] == list(LEAP.joints)
    np.testing.assert_array_equal(model.joint("th_mcp").range, [-0.47, 1.9])


def test_trajectory_matches_an_independent_build_of_the_scene():
    model = get_benchmark_scene().model
    data = mujoco.MjData(model)
    data.qpos[:16] = LEAP.home
    for step in range(45):
        data.ctrl[:] = LEAP.home + 0.3 * np.sin(step / 5 + np.arange(16))
        mujoco.mj_step(model, data, 4)
    expected = [0.86082, 0.08314, 0.78579, 0.11377, 0.00514, 0.01736, 0.97193]
    np.testing.assert_allclose(data.qpos[[0, 5, 14, 16, 17, 18, 19]], expected, atol=2e-4)


def test_cube_faces_have_distinct_colors():
    faces = build_spec(LEAP).body("held/object").geoms[1:]
    assert len({tuple(face.rgba) for face in faces}) == len({tuple(f.pos) for f in faces}) == 6


def test_start_is_settled_and_depends_only_on_its_generator():
    def sample_starts(seeds):
        return settle_starts(
            get_benchmark_scene(), [np.random.default_rng(s) for s in seeds], PhysicsParams()
        )

    starts = sample_starts(range(64))
    np.testing.assert_array_equal(sample_starts([40]).qpos[0], starts.qpos[40])
    assert np.linalg.norm(starts.qpos[:, 16:19] - (0.11, 0.01, 0.025), axis=1).max() < 0.035
    assert np.median(np.abs(starts.qvel[:, 16:19])) < 0.005
    assert (starts.qpos[:, :16] - LEAP.home).std() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_rotation_vector_is_in_the_world_frame_for_either_quaternion_sign(sign):
    before, rotation = Rotation.from_rotvec([1.0, 2.0, 0.5]), np.array([0.02, -0.01, 0.3])
    first, second = (
        r.as_quat(scalar_first=True) for r in (before, Rotation.from_rotvec(rotation) * before)
    )
    np.testing.assert_allclose(compute_rotation_vector(first, sign * second), rotation, atol=1e-6)
    np.testing.assert_allclose(compute_rotation_vector(first, sign * first), 0, atol=1e-6)
    np.testing.assert_allclose(quaternion_to_matrix(sign * first), before.as_matrix(), atol=1e-6)
