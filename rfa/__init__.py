"""Dexterous hands that keep working when a joint fails: environments, methods and benchmarks."""

import lazy_loader

# Each name of __init__.pyi is imported on first use: JAX takes seconds, and `rfa --help` must not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
