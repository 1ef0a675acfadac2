"""Vision's renders, geometry, training and commands, and the other studies of a policy's trials."""

import contextlib
import json

import jax
import numpy as np
import pytest
from conftest import EXPERIMENTS, KEY, assert_trees_equal, draws
from numpy.random import default_rng as rng
from PIL import Image
from scipy.spatial.transform import Rotation

import rfa
from rfa.cli import main
from rfa.dactyl import Pose, grasps
from rfa.dactyl.states import States
from rfa.dactyl.training import PretrainedModels, make_preset_agent
from rfa.evaluation import trial
from rfa.study.dactyl_records import DactylStudy
from rfa.training import runner
from rfa.training.runner import read_metrics
from rfa.vision import Estimator, cameras, data, networks
from rfa.vision.geometry import compute_pose_errors, compute_surface_points
from rfa.vision.renderer import MultiCameraRenderer
from rfa.vision.visual_params import PLAIN, VisualParams, augment_images, sample_visual_params

IMAGES = rng(0).integers(256, size=(3, 200, 200, 3), dtype="u1")
IDENTITY = np.array([1.0, 0, 0, 0])


def sample_pose(seed, center=(0, 0, 0)):
    return Pose(rng(seed).normal(center, 0.01), Rotation.random(None, seed).as_quat())


@pytest.fixture(scope="module")
def renderer():
    with contextlib.closing(MultiCameraRenderer()) as renderer:
        yield renderer


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("vision") / "untrained.npz"
    env = rfa.make_env("shadow-reorientation", "cpu")
    agent = make_preset_agent(env, KEY, rfa.dactyl.preset("smoke"), PretrainedModels())
    rfa.create_controller(env, agent).save(path)
    return path


@pytest.fixture(scope="module")
def run(policy):
    directory = policy.with_name("run")
    main(["vision", "train", "smoke", "--policy", str(policy), "--out", str(directory)])
    return directory


@draws
def test_labels_match_rendered_images(renderer):
    visual_params = PLAIN._replace(cameras=cameras.sample_cameras(rng(0)))
    state = States(np.zeros(24), sample_pose(0, (0, 0, 0.03)), 1.05)
    label = jax.jit(jax.vmap(compute_surface_points, (0, None, None, None)))
    points, hits = jax.device_get(
        label(visual_params.cameras, cameras.get_cell_centers(200), *state[1:])
    )
    images = renderer.render_images(state, visual_params).reshape(3, -1, 3)
    without_block = renderer.render_images(
        state._replace(pose=Pose(np.ones(3), IDENTITY)), visual_params
    ).reshape(3, -1, 3)
    assert np.sum((images != without_block).any(axis=-1) != hits) < 0.01 * hits.sum()

    # Between its letter and its edge, each face has one hue.
    face = np.argmax(np.concatenate([points, -points], axis=-1), axis=-1)
    rim = hits & (np.abs(np.sort(np.abs(points))[..., 1] - 0.88) < 0.05)
    hues = images / np.maximum(images.sum(axis=-1, keepdims=True), 1)
    assert hues[rim].std(axis=0).max() > 0.1
    assert all(hues[rim & (face == each)].std(axis=0).max() < 0.03 for each in set(face[rim]))


@draws
@pytest.mark.parametrize("name", VisualParams._fields)
def test_each_visual_parameter_has_effect(renderer, name):
    state, sampled = (
        States(np.zeros(24), Pose(np.zeros(3), IDENTITY), 1),
        sample_visual_params(rng(1)),
    )
    plain = renderer.render_images(state, PLAIN).astype(int)
    changed = renderer.render_images(state, PLAIN._replace(**{name: getattr(sampled, name)}))
    assert (np.abs(changed - plain).max(axis=-1) > 3).sum() > 500
    np.testing.assert_array_equal(renderer.render_images(state, PLAIN), plain)


@draws
def test_hand_is_in_frame_and_distinct_from_background(renderer):
    state = States(np.zeros(24), Pose(np.zeros(3), IDENTITY), 1)
    for seed in range(8):
        visual_params = sample_visual_params(rng(seed))
        dark = visual_params._replace(
            light_intensities=np.zeros(6), colors=0 * visual_params.colors
        )
        covered = renderer.render_images(state, visual_params).any(axis=-1)
        np.testing.assert_array_equal(renderer.render_images(state, dark).any(axis=-1), covered)
        # The forearm leaves by the top right corner.
        assert not (covered[:, :, 0].any() or covered[:, -1].any() or covered[:, 0, :70].any())


def test_augmentation_adds_background_contrast_and_noise():
    renders = np.zeros((3, 200, 200, 3), "u1")
    renders[:, :50], renders[:, 50:100] = 100, 140
    images = np.array(jax.jit(augment_images)(renders, KEY, KEY))
    contrast = (images[:, 50:100] - images[:, :50]).mean(axis=(1, 2, 3)) / 40
    assert np.all(np.abs(contrast - 1) < 0.5) and np.ptp(contrast) > 0.05
    noise = images[:, :50].std(axis=(1, 2, 3)) * contrast / images.std(axis=(1, 2, 3))
    np.testing.assert_allclose(noise, 0.1, rtol=0.2)
    assert np.ptp(images[:, 100:].mean(axis=(1, 2)), axis=0).max() > 20


def test_pose_augmentation_fractions_match_paper():
    source, pose = rng(0), Pose(np.zeros(3), IDENTITY)
    positions, orientations = map(
        np.array, zip(*(data.augment_pose(pose, source) for _ in range(1000)), strict=True)
    )
    angles = np.degrees(Rotation.from_quat(orientations, scalar_first=True).magnitude()).round(3)
    fractions = np.mean([angles == 0, angles == 90, positions.any(axis=1)], axis=1)
    np.testing.assert_allclose(fractions, [0.2, 0.4, 0.4], atol=0.04)


def test_pose_fit_tolerates_calibration_errors_and_outliers():
    @jax.jit
    def compute_errors(labels, outliers):
        cells = networks.compute_target_cells(labels)
        cells = cells._replace(
            point=jax.numpy.where(outliers[..., None], -cells.point, cells.point)
        )
        return compute_pose_errors(networks.PointsNetwork.decode_pose(cells), labels.pose)

    def compute_mean_errors(make_cameras, outliers):
        label_sets = (
            networks.Labels(sample_pose(i), 1.03, make_cameras(rng(i))) for i in range(30)
        )
        return np.mean(
            [compute_errors(x, rng(0).random((3, 36**2)) < outliers) for x in label_sets], axis=0
        )

    assert np.all(compute_mean_errors(lambda _: cameras.CALIBRATED, 0) < 0.1)
    assert np.all(compute_mean_errors(cameras.sample_cameras, 0.05) < (1.2, 2))


def test_pose_error_ignores_symmetry():
    rotated = Pose(np.array([0.003, 0, 0.004]), -np.array([1, 0, 1, 0]) / 2**0.5)
    np.testing.assert_allclose(
        compute_pose_errors(rotated, Pose(np.zeros(3), IDENTITY)), (90, 5), rtol=1e-5
    )


def test_paper_preset_matches_paper_architecture():
    config = rfa.vision.preset("paper")
    params = jax.eval_shape(lambda: Estimator.create(config.network, config.width, KEY)).params
    kernels = {name: part.get("Conv_1", part)["kernel"].shape for name, part in params.items()}
    assert [kernels[f"Conv_{i}"] for i in range(2)] == [(5, 5, 3, 32), (3, 3, 32, 32)]
    assert [kernels[f"ResNetBlock_{i}"][-1] for i in range(7)] == [16, 32, 32, 64, 64, 64, 64]
    assert {kernels["Dense_0"], kernels["Dense_1"]} == {(3 * 64 * 2, 128), (128, 7)}
    paper, pose = networks.PaperNetwork, sample_pose(0)
    outputs = jax.numpy.append(50 * pose.position, -pose.orientation)
    assert paper.compute_loss(outputs, networks.Labels(pose, 1, None)) < 1e-9
    assert max(compute_pose_errors(paper.decode_pose(outputs), pose)) < 0.01


@draws
def test_resume_is_bit_identical_with_or_without_cache(run, policy, tmp_path):
    losses = [row["loss"] for row in read_metrics(run)]
    assert len(losses) == 4 and losses[2] < losses[0]  # of the same shard
    assert sorted(path.name for path in (run / "renders").iterdir()) == ["0.npz", "1.npz"]

    def train(**options):
        return rfa.vision.train("smoke", policy=policy, out=tmp_path, cache_gb=0, **options)

    with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "CHECKPOINT_SECONDS", 0)
        train(on_metrics=lambda _, row: 1 / (row["iteration"] - 2))
    assert_trees_equal(train(), Estimator.load(run))
    assert not list((tmp_path / "renders").iterdir())
    with pytest.raises(rfa.InputError, match="randomize is True there"):
        train(randomize=False)


@draws
def test_threaded_shards_match_single_renderer(renderer, tmp_path):
    config = rfa.vision.preset("smoke", scenes=6, shard=2)
    states = States(np.zeros((1, 24)), Pose(np.zeros((1, 3)), IDENTITY[None]), np.ones(1))
    with contextlib.closing(data.ShardLoader(config, states, tmp_path, threads=2)) as shards:
        loaded = {iteration: shards.get_shard(iteration) for iteration in range(1, 6)}
    for iteration, shard in loaded.items():
        assert_trees_equal(shard, data.render_shard(renderer, states, config, iteration % 3))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.npz", "1.npz", "2.npz"]
    with np.load(tmp_path / "0.npz") as entries:  # the stored names of version 1
        assert {"renders", "truth/pose/position", "truth/size", "truth/cameras/axes"} <= {*entries}


@draws
def test_evaluate_prints_errors_and_writes_picture(run, policy, tmp_path, capsys):
    flags = "--policy", str(policy), "--scenes", "3", "--json", "--picture", str(tmp_path / "a.png")
    main(["vision", "evaluate", str(run), *flags])
    summary, errors = json.loads(capsys.readouterr().out), rfa.vision.evaluate(run, policy, 3)
    assert summary == errors.summary() and summary["scenes"] == 3
    assert summary["rotation_deg"] == pytest.approx(errors.rotation_deg.mean())
    assert summary["position_mm_median"] == np.median(errors.position_mm)
    picture = np.array(Image.open(tmp_path / "a.png"))
    assert picture.shape == (1200, 1200, 3) and (picture == (0, 255, 0)).all(axis=-1).sum() > 3000


@draws
def test_estimator_accepts_arrays_and_images_and_rejects_other_input(run):
    estimator = Estimator.load(run / "model.npz")
    pose = estimator(IMAGES)
    assert pose.position.shape == (3,) and np.linalg.norm(pose.orientation) == pytest.approx(1)
    assert_trees_equal(estimator([Image.fromarray(x).convert("RGBA") for x in IMAGES]), pose)
    for invalid, message in (
        (IMAGES[:2], "give 3 images"),
        (IMAGES[0], "give 3 images"),
        ("top.png", "give 3 images"),
        (IMAGES / 255, "uint8, not .* float64"),
        ([*IMAGES[:2], IMAGES[2, :100]], r"little-finger side .* not \(100, 200, 3\)"),
    ):
        with pytest.raises(rfa.InputError, match=message):
            estimator(invalid)


@draws
def test_pretrained_model_matches_study_and_is_accurate(renderer):
    estimator, errors = Estimator.load("dactyl-vision"), []
    models = DactylStudy(EXPERIMENTS / "results", backend="cpu").models
    assert_trees_equal(estimator, Estimator.load(models.get_directory("vision", 0)))
    for seed in range(20):
        state = States(np.zeros(24), sample_pose(seed), 1)
        images = renderer.render_augmented(
            state, sample_visual_params(rng(seed)), (0, seed), (1, seed)
        )
        errors.append(compute_pose_errors(estimator(images), state.pose))
    assert np.all(np.mean(errors, axis=0) < 5)


@pytest.mark.parametrize("line", ["vision evaluate", "dactyl evaluate dactyl --vision --json"])
def test_commands_default_to_pretrained_model(line, monkeypatch):
    def load(source):
        raise LookupError(source)

    monkeypatch.setattr(Estimator, "load", load)
    with pytest.raises(LookupError, match=r"^dactyl-vision$"):
        main(line.split())


@draws
def test_policy_reads_vision_estimate(run, policy, monkeypatch, capsys):
    estimates, readings, estimate, step = [], [], Estimator.__call__, trial._step_controller
    monkeypatch.setattr(
        Estimator, "__call__", lambda *a: estimates.append(estimate(*a)) or estimates[-1]
    )
    monkeypatch.setattr(trial, "_step_controller", lambda *a: readings.append(a[-1]) or step(*a))
    monkeypatch.setattr(trial, "GOAL_TIMEOUT_STEPS", 2)
    main(["dactyl", "evaluate", str(policy), "--vision", str(run), "--trials", "8", "--json"])
    assert json.loads(capsys.readouterr().out)["stalled"] == 8 and len(estimates) == 16
    for name in Pose._fields:
        read = np.concatenate([getattr(reading, name) for reading in readings])
        np.testing.assert_array_equal(read, [getattr(pose, name) for pose in estimates])


def test_size_probe_decodes_recurrent_state(policy, monkeypatch):
    frames = trial.TrialRunner.frames

    def yield_frames_with_size(trial_runner, episode_params):
        for frame in frames(trial_runner, episode_params):
            size = np.sign(episode_params.conditions.physics.size[:, None] - 1)
            memory = frame.controller.memory._replace(actor=(size, size))
            yield frame._replace(controller=frame.controller._replace(memory=memory))

    monkeypatch.setattr(trial.TrialRunner, "frames", yield_frames_with_size)
    probe = rfa.dactyl.probe_size(policy, trials=8, seconds=0.2)
    assert probe["memory"] == 100 > probe["chance"] >= 50 and probe["trials"] == 8


def test_contacts_and_grasp_classification(policy, monkeypatch):
    # On a flat hand's palm, over it, and on the tip of its index finger.
    positions = np.array([[0.02, 0.02, -0.004], [0.02, 0.02, 0.01], [-0.06, -0.125, -0.008]])
    states = States(np.zeros((3, 24)), Pose(positions, np.tile(IDENTITY, (3, 1))), np.ones(3))
    assert grasps.find_contacts(states) == [{("palm", "")}, set(), {("index", "distal")}]
    pinch = {("thumb", "distal"), ("little", "distal"), ("little", "middle")}
    for contacts, name in (
        (pinch, "pinch"),
        (pinch | {("ring", "distal")}, "tripod"),
        (pinch | {("ring", "proximal")}, "power"),
        (pinch | {("palm", "")}, "resting"),
        ({("ring", "distal"), ("index", "middle")}, "without the thumb"),
        ({("thumb", "distal")}, "loose"),
    ):
        assert grasps.classify_grasp(contacts) == name
    counted = rfa.dactyl.count_grasps(policy, states=20)
    assert counted["touch"]["palm"] > 50
    monkeypatch.setattr(grasps, "collect_states", lambda *_: states.select([0, 1, 2, 0]))
    counted = rfa.dactyl.count_grasps(policy, states=4)
    assert {name: x for name, x in counted["grasp"].items() if x} == {"resting": 50, "loose": 50}
    assert {part: x for part, x in counted["touch"].items() if x} == {"palm": 50, "index": 25}
