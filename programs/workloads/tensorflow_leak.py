"""Keeps the 4 MiB activation of each step, in TensorFlow's BFC allocator."""

import tensorflow as tf

weights = tf.ones((256, 1024))
inputs = tf.ones((1024, 256))
history = []
for _ in range(20):
    hidden = tf.matmul(inputs, weights)  # cause
    history.append(hidden)
    float(tf.reduce_sum(hidden * 2))
