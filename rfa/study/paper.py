"""The results that the two papers report."""

# Deng et al. (arXiv 2609.17404), in percent, from their own simulator.
_METRICS = ("sr", "dr", "ndfr", "ftr")
_REPORTED = {
    ("healthy", "healthy"): (97.46, 1.86, 0.68),
    ("healthy", "faulted"): (87.73, 1.55, 10.72, 90.02),
    ("fidr", "healthy"): (99.23, 0.17, 0.60),
    ("fidr", "faulted"): (87.98, 1.82, 10.20, 88.65),
    ("rfa", "healthy"): (99.11, 0.50, 0.39),
    ("rfa", "faulted"): (91.26, 0.83, 7.91, 92.08),
    ("stationary-no-kl", "faulted"): (90.01, 2.27, 7.72),
    ("adaptive-no-kl", "faulted"): (90.96, 1.62, 7.42),
    ("stationary-kl", "faulted"): (90.55, 1.66, 7.80),
    ("no-command-response", "faulted"): (89.14, 1.35, 9.51),
    ("feed-forward", "faulted"): (90.46, 1.73, 7.81),
}
# Mean deg/s on the real hand: before, during and after a fault.
ROBOT_RATES = {
    "healthy": (20.09, 16.71, 20.34),
    "fidr": (34.11, 29.23, 32.89),
    "rfa": (29.27, 25.37, 29.01),
}

# OpenAI (arXiv 1808.00177): consecutive goals, as a median on the robot and a mean in simulation.
ROBOT_GOALS = {
    "all": 13,
    "none": 0,
    "no-physics": 2,
    "no-observation-noise": 8.5,
    "no-unmodelled": 2,
    "feed-forward": 3.5,
    "all-vision": 11.5,
    "no-observation-noise-vision": 3.5,
}
SIMULATED_GOALS = {"dactyl": 43.4, "dactyl-vision": 30.0, "locked-wrist": 44.2, "prism": 29.0}
SIZE_PROBE = 80  # percent


def get_reported_value(variant: str, condition: str, metric: str) -> float | None:
    return dict(zip(_METRICS, _REPORTED.get((variant, condition), ()), strict=False)).get(metric)
