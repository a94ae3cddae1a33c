"""The schema of a profile. None always means "not measured". All times of a run are seconds on one clock."""

from passlens.profile.machine_code import InstructionKind, MainLoop, Occupancy, OccupancyLimit, Waves
from passlens.profile.outcomes import Outcome, SkipKind, SkipReason
from passlens.profile.record.attempts import Attempt, Effect, Metric
from passlens.profile.record.capabilities import Capabilities, usual_capabilities
from passlens.profile.record.figures import FASTEST_ROUNDS, Amount, Count, Disturbance, Ratio, Samples, Timing
from passlens.profile.record.generation import Generation, ProblemWork, StepTime
from passlens.profile.record.inference import Engine, Launch, Segment
from passlens.profile.record.ranges import RangeInfo, SizeResult
from passlens.profile.record.run import Profile, Run, RunState
from passlens.profile.record.setting import (
    Compiler,
    Dimension,
    Export,
    Hardware,
    InputSource,
    InputSummary,
    KvCacheInfo,
    ModelInfo,
    Origin,
    TensorInfo,
)
from passlens.profile.record.spans import (
    BEFORE_LANE,
    BENCHMARK_LANE,
    CAPACITY_LANE,
    MAIN_LANE,
    MEASURE_LANE,
    SEGMENT_LANE,
    Span,
    Stage,
)
from passlens.profile.record.tuning import UNNAMED, Candidate, Problem, Trial, Variant
from passlens.profile.record.verdicts import Divergence, OutputCheck, Verdict, Verification

__all__ = [
    "BEFORE_LANE",
    "BENCHMARK_LANE",
    "CAPACITY_LANE",
    "FASTEST_ROUNDS",
    "MAIN_LANE",
    "MEASURE_LANE",
    "SEGMENT_LANE",
    "UNNAMED",
    "Amount",
    "Attempt",
    "Candidate",
    "Capabilities",
    "Compiler",
    "Count",
    "Dimension",
    "Disturbance",
    "Divergence",
    "Effect",
    "Engine",
    "Export",
    "Generation",
    "Hardware",
    "InputSource",
    "InputSummary",
    "InstructionKind",
    "KvCacheInfo",
    "Launch",
    "MainLoop",
    "Metric",
    "ModelInfo",
    "Occupancy",
    "OccupancyLimit",
    "Origin",
    "Outcome",
    "OutputCheck",
    "Problem",
    "ProblemWork",
    "Profile",
    "RangeInfo",
    "Ratio",
    "Run",
    "RunState",
    "Samples",
    "Segment",
    "SizeResult",
    "SkipKind",
    "SkipReason",
    "Span",
    "Stage",
    "StepTime",
    "TensorInfo",
    "Timing",
    "Trial",
    "Variant",
    "Verdict",
    "Verification",
    "Waves",
    "usual_capabilities",
]
