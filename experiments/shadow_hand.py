"""Another hand: the 24-joint Shadow Hand of MJX's test data learns to turn a cube.

python experiments/shadow_hand.py --out runs/shadow
"""

import argparse
import json
from pathlib import Path

import mujoco

import rfa

FINGERS = {
    "index": ["rh_FFJ4", "rh_FFJ3", "rh_FFJ2", "rh_FFJ1"],
    "middle": ["rh_MFJ4", "rh_MFJ3", "rh_MFJ2", "rh_MFJ1"],
    "ring": ["rh_RFJ4", "rh_RFJ3", "rh_RFJ2", "rh_RFJ1"],
    "little": ["rh_LFJ5", "rh_LFJ4", "rh_LFJ3", "rh_LFJ2", "rh_LFJ1"],
    "thumb": ["rh_THJ5", "rh_THJ4", "rh_THJ3", "rh_THJ2", "rh_THJ1"],
    "wrist": ["rh_WRJ2", "rh_WRJ1"],
}
BENT = [0, 0.4, 0.6, 0.4]
SHADOW = rfa.Hand(
    mjcf=Path(mujoco.__file__).parent / "mjx/test_data/shadow_hand/right_hand.xml",
    fingers=FINGERS,
    home=[*BENT * 3, 0.1, *BENT, 0, 0.7, 0, 0.2, 0.3, 0, 0],
    seat=(0.345, 0, 0.012),
)
TASK = rfa.Task(SHADOW, rfa.Object(width=0.055, mass=0.07))
CONFIG = rfa.preset("laptop", substeps=2, action_scale=0.1, healthy_steps=3_000_000)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/shadow"))
    output_directory = parser.parse_args().out
    rfa.configure_runtime()
    teacher = rfa.train_stage("healthy", CONFIG, output_directory, task=TASK)
    scores = rfa.evaluate(teacher, repeats=1, task=TASK)
    (output_directory / "results.json").write_text(json.dumps(scores.summary(), indent=2) + "\n")
    print(rfa.main_table({"Shadow teacher": scores}).markdown())
    rfa.render(
        {"Shadow teacher": rfa.play(teacher, seconds=6, task=TASK)}, output_directory / "shadow.gif"
    )
