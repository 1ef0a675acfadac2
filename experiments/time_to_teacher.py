"""Time stage I of the laptop preset from a cold start, and score its teacher, for one seed.

    python experiments/time_to_teacher.py --seed 1

The time includes importing, compiling and training. Run nothing else beside it.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import rfa

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results/teachers")
    arguments = parser.parse_args()
    config = rfa.preset("laptop", seed=arguments.seed)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{directory}/cache"  # JAX is not imported yet
        start_time = time.monotonic()
        rfa.configure_runtime()
        teacher = rfa.train_stage("healthy", config, f"{directory}/healthy")
        record = {"seed": arguments.seed, "seconds": round(time.monotonic() - start_time)}
        record |= rfa.evaluate(teacher, repeats=config.repeats).summary()
    arguments.results.mkdir(parents=True, exist_ok=True)
    (arguments.results / f"seed-{arguments.seed}.json").write_text(json.dumps(record) + "\n")
    print(json.dumps(record))
