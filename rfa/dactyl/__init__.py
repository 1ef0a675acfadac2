"""Dactyl: the Shadow Hand reorients a block to consecutive goals. Needs the `dactyl` extra.

import rfa

controller = rfa.dactyl.train("laptop", out="runs/dactyl")
print(rfa.dactyl.evaluate(controller).summary())
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
