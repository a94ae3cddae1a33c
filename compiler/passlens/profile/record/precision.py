"""Where a run loses precision, and which of its layers were kept in float32."""

from __future__ import annotations

from dataclasses import dataclass, field

from passlens.profile.record.figures import Amount, Count, Ratio

NO_LAYER_ERRORS = "The errors by layer were not measured."


@dataclass
class TensorError:
    """How a kernel's result compares with the reference's tensor. An error is a relative L2 error."""

    tensor: str  # its name in the model
    node: str  # the node that computes it
    anchors: list[str]  # the nodes that do the kernel's main work; the figures are shown at these, as its time is
    added: Ratio | None  # with the reference's tensors as the kernel's inputs; None if not finite or `after_overflow`
    built_up: Ratio | None  # in an ordinary run; None if not finite
    largest: Ratio  # the largest magnitude among the reference's values
    dtype: str  # the type that has to hold them
    range: Ratio  # the largest magnitude that this type holds
    overflows: bool = False  # `largest` is beyond the range of a float type
    of_operand: bool = False  # the value that overflows is a matmul's operand or an unpaired tensor before it
    after_overflow: bool = False  # an input overflows, so the kernel cannot be given the reference's
    # The anchors of earlier kernels whose results are no tensor of the model. Their error is part of `added`.
    carried: list[str] = field(default_factory=list)


@dataclass
class LayerErrors:
    """The errors of a run's kernels, in the order in which they run."""

    tensors: list[TensorError]
    float_model: str | None = None  # set if a quantised model was compared with its float model, and not with itself
    is_quantised: bool = False


@dataclass
class Float32Search:
    """What `--keep-float32 auto` found. Its trials are eager compiles."""

    nodes: list[str]  # those that it added
    trials: Count
    passed: bool  # whether the last trial of these nodes passed verification
    error_before: Ratio | None = None  # without these nodes; None if not finite
    before_us: Amount | None = None  # the eager latency without and with these nodes, timed in turns
    after_us: Amount | None = None
    noise_us: Amount | None = None


@dataclass
class KeptFloat32:
    """The nodes that `--keep-float32` keeps out of the run's lower precision."""

    nodes: list[str]
    search: Float32Search | None = None
