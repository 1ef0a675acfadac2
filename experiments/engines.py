"""Score the pretrained `rfa` on both engines, over the same episodes."""

import argparse
import json
from pathlib import Path

import jax

import rfa

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/engines.json")
    output_path = parser.parse_args().out
    rfa.configure_runtime()
    scores = {name: rfa.evaluate("rfa", repeats=2, backend=name) for name in ("cpu", "mjx")}
    record = {name: evaluation.summary() for name, evaluation in scores.items()}
    record["device"] = jax.devices()[0].device_kind
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text(json.dumps(record) + "\n")
    print(rfa.main_table(scores).markdown())
