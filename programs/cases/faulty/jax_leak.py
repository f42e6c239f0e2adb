"""Keeps the 4 MiB activation of each of 20 JAX steps. One step also spikes by 256 MiB."""

import jax
import jax.numpy as jnp

weights = jnp.ones((256, 1024))
inputs = jnp.ones((1024, 256))
history: list[jax.Array] = []


@jax.jit
def step(weights: jax.Array, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    hidden = jnp.tanh(inputs @ weights)
    return weights - 1e-3 * (inputs.T @ hidden), hidden


def train(index: int) -> None:
    global weights
    weights, hidden = step(weights, inputs)  # cause
    history.append(hidden)
    if index == 8:
        float(jnp.cumsum(jnp.ones((8192, 4096)), 0)[0, 0])


for index in range(20):
    train(index)
weights.block_until_ready()
