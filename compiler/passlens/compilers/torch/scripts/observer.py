"""Watches torch.compile for what its trace leaves out: each node's module, and the time of every autotuning choice.

PyTorch has no public hooks for most of this, so two of its methods are wrapped.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict)  # these are never called


class Observer:
    """Collects the details of every compile in this process, from its creation on."""

    def __init__(self, module: Any, with_inductor: bool) -> None:
        from torch._dynamo.output_graph import OutputGraph

        self._modules = dict(module.named_modules())
        self._names = {str(id(each)): name for name, each in self._modules.items()}
        self._nodes: dict[str, list[dict[str, Any]]] = {}  # by compile id
        self._choices: list[dict[str, Any]] = []
        self._timed: dict[Any, dict[str, dict[str, Any]]] = collections.defaultdict(dict)  # by kernel and config
        self._with_inductor = with_inductor
        _watch(OutputGraph, "call_user_compiler", before=self._add_graph)
        if with_inductor:
            from torch._inductor.runtime.triton_heuristics import CachingAutotuner
            from torch._inductor.select_algorithm import add_feedback_saver

            _watch(CachingAutotuner, "bench", then=self._add_config)
            add_feedback_saver(self._add_choices)

    def report(self) -> dict[str, Any]:
        """Returns what was seen, as JSON data."""
        configs = dict(self._configs()) if self._with_inductor else {}
        return {"nodes": self._nodes, "choices": self._choices, "configs": configs}

    def _add_graph(self, output: Any, graph: Any, *_: Any) -> None:
        own = self._names.get(str(id(output.local_scope.get("self"))), "")  # a later frame starts inside a module
        self._nodes[str(torch._guards.CompileContext.current_compile_id())] = [
            {
                "name": node.name,
                "operator": _operator(node.target),
                "scopes": self._scopes(node, own),
                "sources": [source.name for source in node.all_input_nodes],
            }
            for node in graph.graph.nodes
            if node.op.startswith("call_")
        ]

    def _scopes(self, node: Any, own: str) -> list[str]:
        """Returns the full names of the modules around a node. A .pt2's nodes bear those that it was saved with."""
        stack = node.meta.get("nn_module_stack", {})
        called = [self._names.get(key.partition("@")[0], name) for key, (name, _) in stack.items()]
        parts = own.split(".")
        outer = (".".join(parts[: length + 1]) for length in range(len(parts)))
        return [*(name for name in outer if not isinstance(self._modules[name], _CONTAINERS)), *called]

    def _add_choices(self, timings: Mapping[Any, float], operator: str, operands: Any, *others: Any) -> None:
        builds = others[2] if len(others) > 2 else {}  # later versions also pass each choice's build time
        best = min(timings, key=timings.__getitem__, default=None)
        timed = [
            _timed(choice.name, choice.description, time, build_s=builds.get(choice), selected=choice is best)
            for choice, time in timings.items()
        ]
        shapes = ", ".join("x".join(map(str, operand.get_size())) for operand in operands)
        self._choices.append({"operator": operator, "shapes": shapes, "timed": timed})

    def _add_config(self, milliseconds: float, kernel: Any, launcher: Any, *_: Any) -> None:
        self._timed[kernel][str(launcher.config)] = _config(launcher, milliseconds)

    def _configs(self) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Yields the configs of each Triton kernel that has run, under the name of its source file."""
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        for _, _, kernel in generated_names():
            if isinstance(kernel, CachingAutotuner) and len(kernel.launchers) == 1 and kernel.filename:
                used = kernel.launchers[0]
                configs = {str(used.config): _config(used, None)} | self._timed[kernel]
                configs[str(used.config)]["selected"] = True
                yield kernel.filename.rpartition("/")[2], list(configs.values())


def generated_names() -> list[tuple[Any, str, Any]]:
    """Returns each name in the modules that Inductor wrote for whole graphs, with its module and its value."""
    from torch._inductor.codecache import PyCodeCache

    modules = (module for module in PyCodeCache.modules if hasattr(module, "call"))
    return [(module, name, value) for module in modules for name, value in vars(module).items()]


def _watch(owner: type, name: str, before: Any = None, then: Any = None) -> None:
    """Wraps a method. `before` gets its arguments, and `then` its result and its arguments."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        if before:
            before(*arguments)
        result = method(*arguments, **keywords)
        if then:
            then(result, *arguments)
        return result

    setattr(owner, name, wrapped)


def _operator(target: Any) -> str:
    """Returns the name of a node's function, method or ATen operator, without its overload."""
    return str(getattr(target, "__name__", target)).partition(".")[0]


def _config(launcher: Any, milliseconds: float | None) -> dict[str, Any]:
    resources = {"registers": launcher.n_regs, "spills": launcher.n_spills, "shared_bytes": launcher.shared}
    return _timed("", str(launcher.config), milliseconds, **resources)


def _timed(name: str, description: str, milliseconds: float | None, **others: Any) -> dict[str, Any]:
    is_rejected = milliseconds is not None and not math.isfinite(milliseconds)
    return {
        "name": name,
        "description": description,
        "milliseconds": None if is_rejected else milliseconds,
        "is_rejected": is_rejected,
        **others,
    }
