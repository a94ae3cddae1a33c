"""Quantises a command's MODEL. The window runs this as a process of its own, which prints the result as JSON."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from passlens.errors import Error
from passlens.profile import codec
from passlens.pytorch import store
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.saving import MODEL
from passlens.pytorch.source import TorchSource
from passlens.quantising.options import QuantiseOptions
from passlens.quantising.result import Result
from passlens.system.atomic_write import check_output
from passlens.system.resource_errors import explaining_resource_errors
from passlens_app.jobs.outline import PROGRESS


@dataclass(frozen=True)
class QuantiseJob:
    """The model, the file to write, and the options of one `passlens quantize`."""

    model: str
    output: str
    options: QuantiseOptions
    torch: TorchOptions

    def run(self, progress: Callable[[str], object]) -> Result:
        self.options.check()
        # Imported here: it is slow to load, and most commands do without it.
        from passlens.quantising.quantise import quantise

        if (source := TorchSource.of(self.model)) is None:
            return quantise(self.model, Path(self.output), self.options, progress)
        check_output(Path(self.output), MODEL, source.files())
        exported = store.exported(source, self.torch, progress)
        exported.check()
        path, name = (saved, None) if (saved := self.torch.save_onnx) else (exported.path, source.name)
        result = quantise(path, Path(self.output), self.options, progress, name)
        result.warnings[:0] = exported.warnings
        return result


if __name__ == "__main__":
    try:
        with explaining_resource_errors():
            job = codec.from_json(QuantiseJob, sys.argv[1].encode())
            print(codec.to_json(job.run(lambda activity: print(f"{PROGRESS}{activity}", file=sys.stderr))).decode())
    except Error as error:
        sys.exit(f"error: {error}")
