"""Train the pretrained policies. The same command resumes after an interruption.

    python experiments/shipped.py --out runs/shipped

`rfa` stays a frozen teacher with a bounded recurrent residual that has no fault input.
Its training departs from the paper's in the settings below, which docs/method.md explains.
"""

import argparse
from pathlib import Path

import rfa

TEACHER = rfa.preset("accelerator", randomization=1.3, healthy_steps=60_000_000)
UNDER_FAULTS = rfa.preset(
    TEACHER,
    envs=8192,
    horizon=24,
    discount=0.99,
    entropy_weight=0.001,
    learning_rate=1e-3,
    restart_std=0.6,
    # Short episodes sample more faults per step.
    min_episode_seconds=8,
    max_episode_seconds=22,
    episode_warm_up=0,
    drop_penalty=50,
    unstuck_bonus=0.5,
    fault_pose_weight=0.003,
    fault_probability=0.92,
    second_fault_probability=0.25,
    max_severity=0.95,
    sampling="cells",
    fidr_sampling="cells",
    success_velocity_threshold=35,
    teacher_action=True,
    fidr_steps=170_000_000,
)
# The residual starts from Direct FIDR with a KL term that fades out. It trains with low
# exploration noise and in physics closer to the benchmark's.
RESIDUAL = rfa.preset(
    UNDER_FAULTS,
    substeps=2,
    solver_iterations=4,
    restart_std=0.4,
    final_std=0.2,
    entropy_weight=0,
    warm_residual=True,
    reference_weight=0.1,
    reference_fade=0.15,
    rfa_steps=40_000_000,
)
# Starts with the cube at the palm's edge still fail. Short episodes sample more of them.
HARD_STARTS = rfa.preset(
    RESIDUAL,
    backend="cpu",
    envs=1024,
    horizon=16,
    epochs=1,
    minibatches=4,
    learning_rate=3e-4,
    target_kl=0.006,
    restart_std=0.3,
    later_hard_starts=True,
    min_episode_seconds=5,
    max_episode_seconds=12,
    warm_residual=False,
    reference_weight=0,
    rfa_steps=10_000_000,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/shipped"))
    root = parser.parse_args().out
    rfa.configure_runtime()
    rfa.train_stage("healthy", TEACHER, root / "healthy")
    rfa.train_stage("fidr", UNDER_FAULTS, root / "fidr", root / "healthy")
    rfa.train_stage("rfa", RESIDUAL, root / "residual", root / "healthy", root / "fidr")
    rfa.train_stage("rfa", HARD_STARTS, root / "rfa", root / "residual")
