"""Opens the device and uploads the weights, while the kernels are being built."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future

from passlens.codegen.triton import converter
from passlens.driver import conversion
from passlens.ir.graph import Node
from passlens.linking.weights import Weights
from passlens.platforms import back_end_of
from passlens.runtime.binary import Binary
from passlens.runtime.device import Device
from passlens.runtime.loader import Loader
from passlens.tuning import candidate_builds
from passlens.tuning.bench import Bench
from passlens.tuning.builder_pool import BuilderPool
from passlens.tuning.candidates import TuningContext


class DeviceSetup:
    """The background work that gives a compile its `Loader`, with the weights on the device."""

    def __init__(
        self,
        open_device: Callable[[], Device | None],
        weights: Weights,
        threads: Executor,
        bench: Bench | None,
        loader: Loader | None = None,
    ) -> None:
        """Takes a `loader` if an earlier program has opened one that this one shares."""
        self._loader = loader
        self._open_device, self._weights, self._threads, self._bench = open_device, weights, threads, bench
        self._on_host: list[Node] = []
        self._on_device: list[tuple[Future[Binary | None], list[Node]]] = []
        self._work: Future[Loader | None] | None = None

    def plan(self, constants: Sequence[Node], context: TuningContext, builders: BuilderPool) -> None:
        """Decides which weights the GPU converts, and starts building the converter kernels.

        Call it before any candidate is sent to a builder, so that the converters are built first.
        """
        back_end = back_end_of(context.target.arch)
        if context.target.compile_only or back_end.packs_weights:
            return  # packed weights wait for their kernel's winner
        for types, nodes in conversion.worth_converting(constants).items() if back_end.converts_weights else ():
            building = self._threads.submit(
                candidate_builds.build_source, converter.generate(*types), context, builders
            )
            self._on_device.append((building, nodes))
        converted = {node for _, nodes in self._on_device for node in nodes}
        self._on_host = [node for node in constants if node not in converted]

    def start(self) -> Future[Loader | None]:
        self._work = self._work or self._threads.submit(self._open)
        return self._work

    def loader(self) -> Loader | None:
        """Waits for the set-up, converters included, and returns the loader. It is None for a compile-only target."""
        return self.start().result()

    def abandon(self) -> None:
        """Frees what the set-up has put on the device, after a failed compile."""
        with contextlib.suppress(Exception):
            if self._work and (loader := self._work.result()):
                loader.close()

    def _open(self) -> Loader | None:
        if (device := self._open_device()) is None:
            return None
        with contextlib.ExitStack() as on_failure:
            loader = on_failure.enter_context(contextlib.closing(self._loader or Loader(device)))
            loader.start_uploads(map(self._weights.of, self._on_host), self._threads)
            for building, nodes in self._on_device:
                if binary := building.result():
                    self._convert(loader, binary, nodes)
                else:
                    loader.start_uploads(map(self._weights.of, nodes), self._threads)
            on_failure.pop_all()
        return loader

    def _convert(self, loader: Loader, binary: Binary, nodes: Sequence[Node]) -> None:
        addresses = {node: loader.reserve(self._weights.of(node)) for node in nodes}
        # Reserve the device, since a converter's launches would disturb a candidate that is being timed.
        with self._bench.working_on() if self._bench else contextlib.nullcontext():
            conversion.convert(loader.device, binary, addresses)
