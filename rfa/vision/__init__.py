"""Dactyl's vision: the block's pose from three cameras. Needs the `vision` extra.

import rfa

estimator = rfa.vision.train("laptop", policy="runs/dactyl", out="runs/vision")
position, orientation = estimator(images)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
