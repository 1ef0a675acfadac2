"""Methods, which are functions `(env, key) -> Agent`, and the trainings built on them."""
