"""Driver for the real LEAP Hand (v1, right). It is tested only against an emulated bus."""
