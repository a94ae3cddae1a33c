"""The tuner's client for the device process, in which candidates are benchmarked. See `bench_process.py`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from passlens.errors import DeviceError, HelperError
from passlens.profile.record import Outcome
from passlens.system.processes import ProcessLost, ProcessTimeout, Service

RUN_TIMEOUT_S = 120.0
SAMPLE_US = 500.0  # a sample repeats its kernel until it lasts about this long


class RunFailure(Exception):
    """A candidate could not be run."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome, self.reason = outcome, reason


class Bench:
    """A handle on the device process. It starts a new process whenever a candidate crashes the old one."""

    def __init__(self, target: str, threads: int | None) -> None:
        self._target = target, threads
        self._service: Service | None = None
        self._problem: tuple[object, ...] = ()
        self._prepared = False
        self._lock = threading.RLock()

    def start(self) -> Service:
        """Starts the device process unless it is running, and waits until it has opened its device."""
        with self._lock:
            if self._service is None or not self._service.alive:
                with contextlib.suppress(ProcessLost):  # it may have been killed by chance, so try twice
                    return self._open()
                try:
                    return self._open()
                except ProcessLost as error:
                    raise HelperError(
                        f"The device process, which times kernels, could not start: {error}. Check that the machine "
                        "has memory to spare, or use --mode eager, which times nothing."
                    ) from None
            return self._service

    def _open(self) -> Service:
        # Its BLAS threads would spin on the cores that the cpu target is being timed on.
        service = self._service = Service("passlens.tuning.bench_process", {"OPENBLAS_NUM_THREADS": "1"})
        self._prepared = False
        try:
            service.call("open", *self._target)
        except BaseException:
            service.close()  # otherwise the next compile would assume that its device is open
            raise
        return service

    @contextlib.contextmanager
    def working_on(self, *problem: object) -> Iterator[None]:
        """Reserves the device for one problem. The arguments are those of `BenchServer.prepare`."""
        with self._lock:
            self._problem, self._prepared = problem, False
            try:
                yield
            finally:
                self._problem = ()

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of `BenchServer` for the current problem. Raises RunFailure on a fault or a timeout."""
        service = self.start()
        try:
            if not self._prepared:
                service.call("prepare", *self._problem)
                self._prepared = True
            return service.call(method, *arguments, timeout=RUN_TIMEOUT_S)
        except ProcessTimeout:
            raise RunFailure(Outcome.TIMEOUT, f"the kernel was stopped after {RUN_TIMEOUT_S:g} s") from None
        except (ProcessLost, DeviceError) as error:
            service.close()
            raise RunFailure(Outcome.LAUNCH_ERROR, str(error).rstrip(".")) from None

    def release(self) -> None:
        """Frees the problems' device memory."""
        with self._lock, contextlib.suppress(ProcessLost, DeviceError):
            if self._service and self._service.alive:
                self._service.call("release")

    def close(self) -> None:
        if self._service:
            self._service.close()
