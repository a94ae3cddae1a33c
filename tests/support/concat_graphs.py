"""Concatenations of kernels' results, as convolutional networks and transformers have them."""


def convolution(m, x, channels, filters, size=1):
    return m.Relu(m.Conv(x, m.weights(filters, channels, size, size), pads=[size // 2] * 4))


def branches(m):
    """An Inception block: two convolutions and a pool side by side."""
    x = convolution(m, m.input(2, 16, 5, 6), 16, 16)
    pooled = m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    joined = m.Concat(convolution(m, x, 16, 32), convolution(m, x, 16, 16, 3), pooled, axis=1)
    return convolution(m, joined, 64, 16)


def chain(m):
    """Each part is computed from the one before, and the first is read again after the whole."""
    first = convolution(m, m.input(2, 16, 5, 6), 16, 16)
    second = convolution(m, first, 16, 16, 3)
    third = m.Add(convolution(m, second, 16, 16), second)
    return m.Add(convolution(m, convolution(m, m.Concat(first, second, third, axis=1), 48, 16), 16, 16), first)


def halves_and_more(m, order=(0, 1)):
    """A block of YOLO: both halves of a convolution, and what follows from the second."""
    halves = m.Split(convolution(m, m.input(2, 16, 5, 6), 16, 32), axis=1, outputs=2)
    joined = m.Concat(*(halves[number] for number in order), convolution(m, halves[1], 16, 16, 3), axis=1)
    return convolution(m, joined, 48, 16)


def dense_block(m):
    """Each layer reads all earlier results. The last reader skips one of them, so its parts are no run."""
    parts = [convolution(m, m.input(2, 16, 5, 6), 16, 16)]
    for count in range(1, 5):
        parts.append(convolution(m, m.Tanh(m.Concat(*parts, axis=1)), 16 * count, 16, 3))
    return m.Sigmoid(m.Concat(parts[1], parts[2], axis=1)), m.Sigmoid(m.Concat(parts[0], parts[2], parts[4], axis=1))


def beside_an_input(m):
    x = m.input(7, 16)
    return m.linear(m.Concat(x, m.Tanh(m.linear(x, 16, 48)), axis=1), 64, 8)


def the_same_part_twice(m):
    y = m.Tanh(m.linear(m.input(7, 16), 16, 32))
    return m.linear(m.Concat(y, y, axis=1), 64, 8)


def a_part_of_two_wholes(m):
    a, b, c = (m.Tanh(m.linear(m.input(7, 16), 16, 32)) for _ in range(3))
    return m.linear(m.Concat(a, b, axis=1), 64, 8), m.linear(m.Concat(b, c, axis=1), 64, 8)


def a_whole_within_a_whole(m):
    a, b, c = (m.Tanh(m.linear(m.input(7, 16), 16, 32)) for _ in range(3))
    inner = m.Concat(a, b, axis=1)
    return m.linear(inner, 64, 8), m.linear(m.Concat(inner, c, axis=1), 96, 8)


def rows(m):
    """The parts only add to their sums, so split-K could add straight into them."""
    return m.linear(m.Concat(*(m.linear(m.input(count, 256), 256, 16) for count in (9, 5)), axis=0), 16, 8)


def columns(m):
    return m.linear(m.Concat(*(m.linear(m.input(9, 256), 256, 16) for _ in range(2)), axis=1), 32, 8)


def unaligned(m):
    return m.linear(m.Concat(*(m.Tanh(m.linear(m.input(7, 16), 16, 5)) for _ in range(2)), axis=1), 10, 8)


def returned_whole(m):
    return m.Concat(*(m.Tanh(m.linear(m.input(7, 16), 16, 32)) for _ in range(2)), axis=1)


def returned_parts(m):
    parts = [m.Tanh(m.linear(m.input(7, 16), 16, 32)) for _ in range(2)]
    return m.linear(m.Concat(*parts, axis=1), 64, 8), *parts
