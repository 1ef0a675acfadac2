"""The whole GPU check: speed beside Playground's, a short training, and the engines' agreement.

    pip install playground==0.2.0
    python experiments/gpu_check.py --out experiments/results/gpu.json

It exits with an error if training is under twice Playground's stepping, if the short training does
not learn, or if the engines' scores differ by more than sampling error.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax

import rfa
from rfa.benchmarks import baselines, measures
from rfa.benchmarks.timing import Workload


def measure_speeds(envs: int) -> dict[str, float]:
    """Control steps per second. The programs compile in parallel and are timed one at a time."""
    workloads = {
        "playground": baselines.make_playground_workload,
        "env-mjx": partial(measures.make_env_workload, "mjx"),
        "train-healthy": partial(measures.make_training_workload, "healthy", base="accelerator"),
        "train-rfa": partial(measures.make_training_workload, "rfa", base="accelerator"),
        "train-dactyl": partial(measures.make_dactyl_training_workload, base="accelerator"),
    }

    def compile_workload(name: str) -> Workload:
        workload = workloads[name](envs)
        workload.run()
        workload.seconds = 2.0
        return workload

    with ThreadPoolExecutor() as pool:
        ready = dict(zip(workloads, pool.map(compile_workload, workloads), strict=True))
    print("timing", flush=True)
    return {name: workload.measure()["steps_per_second"] for name, workload in ready.items()}


def list_disagreements(scores: dict[str, dict]) -> list[str]:
    """Name the percentages whose 95% intervals on the two engines do not overlap."""
    messages = []
    for condition in ("healthy", "faulted"):
        for metric in ("sr", "dr", "sr25"):
            lows, highs = zip(*(s[condition]["ci95"][metric] for s in scores.values()), strict=True)
            if max(lows) > min(highs):
                messages.append(f"the engines disagree on {condition} {metric}")
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"))
    parser.add_argument("--policy", default="rfa", help="policy to score on both engines")
    parser.add_argument("--envs", type=int, default=4096)
    parser.add_argument(
        "--steps", type=int, default=20_000_000, help="control steps of the short training"
    )
    parser.add_argument("--speed-only", action="store_true", help="skip the other two parts")
    arguments = parser.parse_args()
    rfa.configure_runtime()

    record = {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "envs": arguments.envs,
    }

    def save_part(**part: object) -> None:
        record.update(part)
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps(record, indent=1) + "\n")
        print(json.dumps(part), flush=True)

    rates = measure_speeds(arguments.envs)
    save_part(steps_per_second=rates)
    if arguments.speed_only:
        return
    config = rfa.preset("accelerator", envs=arguments.envs, healthy_steps=arguments.steps)
    with tempfile.TemporaryDirectory() as directory:
        teacher = rfa.train_stage("healthy", config, directory)
    teacher_scores = rfa.evaluate(teacher, repeats=1, seed=1, backend="cpu").summary()["healthy"]
    save_part(short_training={"steps": arguments.steps, "healthy": teacher_scores})
    scores = {
        backend: rfa.evaluate(arguments.policy, repeats=2, backend=backend).summary()
        for backend in ("cpu", "mjx")
    }

    failures = list_disagreements(scores)
    if min(rates["train-healthy"], rates["train-rfa"]) < 2 * rates["playground"]:
        failures.append("training is under twice Playground's stepping")
    if teacher_scores["sr"] < 90:
        failures.append("the short training did not learn to turn the cube")
    save_part(engines={"policy": Path(arguments.policy).name, **scores}, failures=failures)
    sys.exit("; ".join(failures) or None)


if __name__ == "__main__":
    main()
