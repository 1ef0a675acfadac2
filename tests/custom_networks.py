"""Networks as users write them."""

import flax.linen as nn
import jax.numpy as jnp


class WindowTransformer(nn.Module):
    width: int = 16
    window: int = 4

    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return jnp.zeros((self.window, self.width))

    @nn.compact
    def __call__(self, window, x):
        window = jnp.concatenate([window[1:], nn.Dense(self.width)(x)[None]])
        tokens = window + self.param("position", nn.initializers.normal(0.1), window.shape)
        tokens += nn.MultiHeadDotProductAttention(num_heads=2)(nn.LayerNorm()(tokens))
        return window, nn.gelu(nn.Dense(self.width)(tokens[-1]))
