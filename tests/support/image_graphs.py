"""Small graphs of channels-last images, for the tests of resizing, pooling and normalisation."""

import numpy as np


def conv(m, x, channels, filters, **attributes):
    """Adds a 1x1 convolution with a bias."""
    return m.Conv(x, m.weights(filters, channels, 1, 1), m.normal(filters), **attributes)


def image(m, batch, channels, height, width):
    """Returns a convolution's result, which is channels-last."""
    return conv(m, m.input(batch, 4, height, width), 4, channels)


def resized(m, x, scale, mode="linear", **attributes):
    return m.Resize(x, "", np.float32([1, 1, *np.broadcast_to(scale, 2)]), mode=mode, **attributes)


def neck(m, mode="nearest", scale=2):
    """A 1x1 convolution of an upsampled image beside another, as in a detector."""
    coarse, fine = m.Relu(image(m, 2, 24, 3, 5)), m.Relu(image(m, 2, 8, 3 * scale, 5 * scale))
    return m.Relu(conv(m, m.Concat(fine, resized(m, coarse, scale, mode), axis=1), 32, 16))


def preactivated(m, channels=40, filters=24, activation="Relu", **attributes):
    """A batch norm and an activation between an image that has other readers and a 1x1 convolution."""
    x = m.Relu(image(m, 2, channels, 9, 7))
    other = conv(m, x, channels, 8)
    normal = m.BatchNormalization(x, *(m.normal(channels) for _ in range(3)), np.abs(m.normal(channels)) + 0.5)
    return conv(m, getattr(m, activation)(normal), channels, filters, **attributes), other
