"""Blocks of convolutional networks."""


def conv(m, x, channels, filters, taps=1, **attributes):
    return m.Conv(x, m.weights(filters, channels, taps, taps), m.normal(filters, scale=0.5), **attributes)


def inception(m, activation=lambda m, x: m.Relu(x), count_include_pad=0):
    """Builds four branches. The first is concatenated at once, and the last starts with an average pool."""
    x = m.Relu(conv(m, m.input(2, 8, 7, 6), 8, 64))
    pooled = m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=count_include_pad)
    branches = [
        activation(m, conv(m, each, 64, filters)) for each, filters in ((x, 16), (x, 32), (x, 16), (pooled, 16))
    ]
    branches[1] = conv(m, branches[1], 32, 16, 3, pads=[1] * 4)
    branches[2] = conv(m, branches[2], 16, 16, 5, pads=[2] * 4)
    return conv(m, m.Concat(*branches, axis=1), 64, 8)


def transition(m, **attributes):
    """Builds a 1x1 convolution and a pool that halves the image, as between a DenseNet's blocks."""
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]} | attributes
    return m.AveragePool(conv(m, m.Relu(m.input(2, 32, 9, 8)), 32, 16), **attributes)


def split_block(m, width=13):
    """Builds a Res2Net's block, which splits its channels, convolves the parts in turn, and joins them."""
    x = m.Relu(conv(m, m.input(2, 8, 6, 5), 8, 3 * width))
    first, second, third = m.Split(x, axis=1, outputs=3)
    first = m.Relu(conv(m, first, width, width, 3, pads=[1] * 4))
    second = m.Relu(conv(m, m.Add(second, first), width, width, 3, pads=[1] * 4))
    third = m.AveragePool(third, kernel_shape=[3, 3], pads=[1] * 4)
    return conv(m, m.Concat(first, second, third, axis=1), 3 * width, 8)
