"""The rollout, PPO, the pure training step and the host's loop around it."""
