"""Scenes, and the two engines that step them."""
