"""Builds the roofline chart: each kernel's FLOP/s against its arithmetic intensity, under the device's ceilings."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.profile.analysis import kernels, roofline
from passlens.profile.record import Run
from passlens.profile.text import facts, units
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Axis, Line, PlotDot, ScatterPlot, Swatch, SwatchShape
from passlens_app.presentation.kernels import kernel_tip
from passlens_app.presentation.layers import Layers
from passlens_app.presentation.selection import Selection

_NO_SIZES = "No kernel of this run is known to do arithmetic."
# The colours are those of the inference timeline.
_FAMILIES = {
    "matmul": Swatch("matmuls and convs", colours.BLUE, SwatchShape.DOT),
    "attention": Swatch("attention", colours.PINK, SwatchShape.DOT),
    "reduce": Swatch("reductions", colours.GREEN, SwatchShape.DOT),
}
_OTHER = Swatch("others", colours.SKY, SwatchShape.DOT)


def roofline_figure(run: Run, runs: Sequence[Run]) -> ScatterPlot:
    placed, roof = roofline.roofline_points(run), roofline.ceilings(run, runs)
    if not placed:
        return ScatterPlot("Roofline", notice=_NO_SIZES if kernels.kernel_sum_us(run) else facts.why_untimed(run))
    unit, scale = ("TFLOP/s", 1e12) if max(kernel.flops for kernel in placed) > 2e12 else ("GFLOP/s", 1e9)
    rows, dots = {row.problem.id: row for row in kernels.kernel_summaries(run)}, []
    layers = Layers.of(run)
    for kernel in placed:
        row = rows[kernel.problem.id]
        speed = f"{units.rate(kernel.flops, 'FLOP')} at {units.significant(kernel.intensity)} FLOP/B"
        dots.append(
            PlotDot(
                Selection(problem=kernel.problem.id),
                kernel.intensity,
                kernel.flops / scale,
                _FAMILIES.get(kernel.problem.family, _OTHER),
                row.label,
                kernel_tip(layers, row, speed, facts.ceiling_share(roof, kernel) if roof else ""),
                3 + 9 * kernel.share**0.5,
            )
        )
    lines = []
    if roof:
        reach = [roof.ridge / 2, roof.ridge * 2, *(kernel.intensity for kernel in placed)]
        corners = [(at, roof.attainable(at) / scale) for at in (min(reach), roof.ridge, max(reach))]
        name = f"measured ceilings: {units.rate(roof.bytes_per_s, 'B')}, {units.rate(roof.flops, 'FLOP')}"
        if roof.operands:
            name += f" in {roof.operands}"
        lines.append(Line(Swatch(name, colours.ORANGE, SwatchShape.LINE), corners))
    return ScatterPlot(
        "Roofline" if roof else "Roofline (ceilings not measured)",
        Axis("arithmetic intensity (FLOP/B)", log=True),
        Axis(unit, log=True),
        dots,
        lines,
        labelled=1,
        caption="A dot's size shows its share of an inference. The ceilings were measured with a large GEMM and a "
        "large copy. A kernel can exceed the memory ceiling if its data stays in cache, and the compute ceiling if it "
        "uses lower precision.",
    )
