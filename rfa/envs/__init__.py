"""The two tasks as pure JAX environments, with replaceable reward and observation terms."""
