"""Videos and plots of episodes. A graphics backend is needed only when a frame is rendered."""
