"""Asks another process for JSON, so that the window loads neither onnx nor a driver."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QProcess, Signal

from passlens.pytorch import store
from passlens.system.gc_pause import no_collections
from passlens.system.processes import child_environment, python_command
from passlens_app.jobs.outline import PROGRESS


class Query(QObject):
    """Runs a Python module in a subprocess and reads its JSON. A new query cancels the previous one."""

    progressed = Signal(str)  # carries the activity

    def __init__(self, parent: QObject, module: str = "passlens_app") -> None:
        super().__init__(parent)
        self._module = module
        self._process: QProcess | None = None

    @property
    def busy(self) -> bool:
        return self._process is not None

    def ask(self, arguments: list[str], answer: Callable[[Any, str | None], None], model: str = "") -> None:
        """Starts the query. `answer` is called with the JSON document and the error message; either may be None.

        A query about a PyTorch `model` shares its export with the window's runs.
        """
        self.drop()
        process = self._process = QProcess(self)
        process.setReadChannel(QProcess.ProcessChannel.StandardError)
        complaints: list[str] = []

        def read_lines() -> None:
            while process is self._process and process.canReadLine():
                line = bytes(process.readLine().data()).decode(errors="replace")
                if line.startswith(PROGRESS):
                    self.progressed.emit(line.removeprefix(PROGRESS).strip())
                else:
                    complaints.append(line)

        def finished(status: int) -> None:
            if process is not self._process:
                return
            read_lines()
            output, rest = (
                bytes(data.data()) for data in (process.readAllStandardOutput(), process.readAllStandardError())
            )
            self.drop()
            errors = "".join(complaints) + rest.decode(errors="replace")
            message = errors.rpartition("\nerror: ")[2].removeprefix("error: ").strip()
            with no_collections():
                document = json.loads(output) if output else None
            answer(document, (message or "The helper process ended.") if status else None)

        process.finished.connect(finished)
        process.readyReadStandardError.connect(read_lines)
        environment = child_environment(store.shared_with_child(model))
        process.setEnvironment([f"{name}={value}" for name, value in environment.items()])
        program, *words = python_command(self._module, *arguments)
        process.start(program, words)

    def drop(self, patience_ms: int = 0) -> None:
        """Ends the running query. Its process gets `patience_ms` to remove its files before it is killed."""
        process, self._process = self._process, None
        if process:
            process.terminate()
            process.waitForFinished(patience_ms)
            process.kill()
            process.waitForFinished()
            process.deleteLater()
