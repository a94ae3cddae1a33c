"""Makes runs of the files that a user's own PyTorch wrote: TORCH_TRACE logs, and torch.profiler's traces."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from passlens.compilers.log_runs import MAX_COMPILES, Runs
from passlens.compilers.torch import profiler, trace
from passlens.compilers.torch.kernels import Kernels
from passlens.compilers.torch.profiler import Timings
from passlens.compilers.torch.trace import Process, Texts
from passlens.errors import ProfileError
from passlens.profile.record import Compiler, Hardware, Run, RunState
from passlens.profile.record.capabilities import TORCH
from passlens.profile.record.frames import CacheResult, Fallback, Frame
from passlens.profile.text import units

RECORDING = "TORCH_TRACE=folder python your_program.py"
_PROFILING = "name the file of torch.profiler's export_chrome_trace after the trace"
_OF_A_TRACE = replace(TORCH, compile_covers="the compiles in its trace, without the time between them")
_LIVE = "`passlens profile MODEL --compiler torch` measures it"


@dataclass
class Recording:
    """What is known of one process, from its trace or its profiler's file or both."""

    process: Process | None = None
    timings: Timings | None = None
    is_cut: bool = False

    def absorb(self, other: Recording) -> bool:
        """Takes the profiler's times of `other` if they are of the same process, and returns whether they are."""
        if self.timings or other.process or not (self.process and other.timings):
            return False
        if other.timings.process != self.process.number:
            return False
        self.timings = other.timings
        return True

    def to_run(self) -> Run:
        run = Run("unknown", "unknown", state=RunState.FINISHED, cache="unknown", capabilities=_OF_A_TRACE)
        run.compiler, run.verification.message = Compiler("torch"), "a trace holds no results"
        kernels = self.process.kernels if self.process else Kernels(lambda _: None)
        run.problems, run.launches = kernels.assemble(self.timings.calls if self.timings else ())
        if self.process:
            _add_compiles(run, self.process, self.is_cut)
        else:
            run.unknown = dict.fromkeys(["compile time", "tuning problems"], f"name the folder of {RECORDING} first")
        if self.timings:
            _add_timings(run, self.timings)
        else:
            run.unknown["kernel times"] = _PROFILING
        run.unknown["latency"] = _LIVE
        return run

    def remarks(self) -> list[str]:
        """Returns the extent of the recording, for a run's `source`."""
        found = []
        if process := self.process:
            found += [] if process.rank is None else [f"rank {process.rank}"]
            found.append(units.counted(len(process.frames) + process.frames_dropped, "compile"))
        if (timings := self.timings) and timings.steps:
            found.append(f"kernel times of {units.counted(timings.steps, timings.step_noun)}")
        return found


def traces_in(folder: Path) -> list[Path]:
    """Returns the files that TORCH_TRACE wrote into a folder."""
    return sorted(path for path in folder.glob("dedicated_log_torch_trace*") if path.is_file())


def read_traces(traces: Iterable[Iterable[str]], texts: Texts) -> list[Recording]:
    """Returns the processes that compiled something in these logs, by rank and then in the order of their starts."""
    found: list[Recording] = []
    surplus = 0
    for blocks in traces:
        read = trace.Trace(blocks, texts)
        found += (Recording(process, is_cut=read.is_cut) for process in read.processes)
        surplus += len(found[MAX_COMPILES:])
        del found[MAX_COMPILES:]
    found.sort(key=lambda each: (each.process.rank or 0, each.process.started or "") if each.process else ())
    return found + [Recording()] * surplus  # the empty ones are only counted


def read_profile(path: Path, blocks: Iterator[str]) -> Recording:
    """Reads a file of torch.profiler."""
    if not (timings := Timings(blocks)).calls:
        raise ProfileError(f"{path} is from torch.profiler, but holds no operator or kernel. Record it again.")
    return Recording(timings=timings)


def runs_of(recordings: Sequence[Recording]) -> Runs:
    is_traced = any(each.process for each in recordings)
    runs = Runs("TORCH_TRACE log" if is_traced else "torch.profiler trace", MAX_COMPILES)
    for each in recordings:
        runs.add(each.to_run(), *each.remarks())
    return runs


def _add_compiles(run: Run, process: Process, is_cut: bool) -> None:
    run.spans, run.frames = process.timeline.spans(), process.frames
    run.started, run.versions, run.target = process.started, process.versions, process.target or "unknown"
    run.hardware = Hardware(process.device) if process.device else None
    run.mode, setting = _mode(process)
    run.compiler = Compiler("torch", process.versions.get("torch"), setting)
    run.cache = cache_state(run.frames) or run.cache
    last = run.frames[-1]
    if process.unfinished or is_cut:
        run.state = RunState.CANCELLED
        run.error = f"the trace ends during {process.unfinished}" if process.unfinished else "the trace is cut short"
        run.unknown["compile time"] = run.error
    elif last.fallback is Fallback.ERROR:
        run.state, run.error = RunState.FAILED, f"the compile of {last.function} failed with {last.error}"
        run.unknown["compile time"] = "its last compile failed"
    else:
        run.compile_s = round(process.timeline.seconds, 6)
        run.tracing_s = round(process.logging_s, 6) or None
        run.warnings = process.unread.warnings()
    if any(len(problem.candidates) > 1 for problem in run.problems):
        run.unknown["times of most candidates"] = f"a trace has only the fastest choices; {_LIVE}"
    run.unknown |= not_recorded(process)


def cache_state(frames: Sequence[Frame]) -> str | None:
    """Returns a run's `cache`, or None if no compile looked in one."""
    if not (results := {frame.cache for frame in frames if frame.cache}):
        return None
    return "cold" if CacheResult.HIT not in results else "warm" if len(results) == 1 else "partly warm"


def not_recorded(process: Process) -> dict[str, str]:
    """Returns what a trace lacks, or what was left out of a very large one, as entries of a run's `unknown`."""
    limits = {
        f"details of {process.frames_dropped:,} later compiles": (
            process.frames_dropped and f"only the first {trace.MAX_FRAMES:,} are listed; all count in the compile time"
        ),
        "steps of later compiles": process.timeline.is_full and "they are summed by phase, at the timeline's end",
        "build time of each Triton config": process.kernels.shares_builds
        and "each shows an equal share of its kernel's",
        "later kernels": process.kernels.is_full and "the trace has too many to list",
        "later graphs and sources": process.texts.is_full and "the trace has too many to keep",
    }
    return {what: why for what, why in limits.items() if why}


def _mode(process: Process) -> tuple[str, str]:
    """Returns the mode, and its name in PyTorch."""
    has_graphs, freezing = "triton.cudagraphs" in process.settings, ", freezing" * ("freezing" in process.settings)
    if process.settings & {"max_autotune", "max_autotune_gemm"}:
        return "max", f"max-autotune{'' if has_graphs else '-no-cudagraphs'}{freezing}"
    if process.kernels.graphs:
        return "balanced", f"{'reduce-overhead' if has_graphs else 'default'}{freezing}"
    return ("unknown", "no graph was built") if process.unfinished else ("eager", "without Inductor")


def _add_timings(run: Run, timings: Timings) -> None:
    if timings.on_device and timings.device:
        run.hardware = Hardware(timings.device)
    if run.target in ("unknown", "cuda"):
        gpu = "hip" if timings.is_hip else f"cuda:sm_{timings.capability}" if timings.capability else "cuda"
        run.target = gpu if timings.on_device else "cpu" if run.target == "unknown" else run.target
    if timings.is_too_long:
        run.unknown["later steps"] = f"only the first {profiler.MAX_EVENTS:,} events are read"
    elif not timings.is_whole:
        run.state, run.error = RunState.CANCELLED, run.error or "the profiler's file is cut short or damaged"
    run.warnings += timings.unread.warnings()
    if not timings.steps:
        run.warnings.append("The kernel times are sums over the whole trace. Call the profiler's step() to divide it.")
    elif timings.outside:
        calls = units.counted(timings.outside, "operator call")
        run.unknown[f"time of {calls} outside the {timings.step_noun}s"] = (
            "put them before a call of the profiler's step()"
        )
    if timings.unlike:
        steps = units.counted(timings.unlike, timings.step_noun)
        run.warnings.append(f"The kernel times leave out {steps} that ran other kernels than most.")
    if timings.device and not timings.on_device:
        run.warnings.append("The times are the host's. For a GPU's kernels, profile with ProfilerActivity.CUDA.")
    generated = {problem.id for problem in run.problems if problem.kernel.startswith("cpp_")}
    if (timings.has_compiled_code and not timings.on_device) and not generated & {x.problem for x in run.launches}:
        run.unknown["times of Inductor's C++ kernels"] = "compile with TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1"
        run.warnings.append("The kernel times and their shares leave out Inductor's C++ kernels, which were not timed.")
