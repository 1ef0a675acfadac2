"""Dactyl's settings under their names in `rfa.dactyl`, without an import of JAX."""

from rfa.shadow_config import Config, preset

__all__ = ["Config", "preset"]
