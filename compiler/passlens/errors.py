"""The errors that a user can cause. Each message gives the cause and the remedy."""


class Error(Exception):
    """The base of every error that Passlens raises for bad input, or for a problem with the machine."""


class OptionError(Error):
    """An option has an invalid value."""


class ModelError(Error):
    """The model cannot be read, or is not valid."""


class UnsupportedError(ModelError):
    """The model is valid but uses something that Passlens cannot compile."""


class DynamicShapeError(UnsupportedError):
    """A shape, a branch or a trip count depends on the values of the inputs named in `inputs`."""

    def __init__(self, message: str, inputs: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.inputs = inputs


class LimitError(UnsupportedError):
    """The model exceeds one of the documented limits. It is refused, and does not fall back to the host."""


class FileChanged(Error):
    """A model's file or a saved program was written to while its weights were still needed."""


class InputError(Error):
    """A dimension or an input array is missing or does not fit the model."""


class TargetError(Error):
    """The target is unknown, or this machine does not have it."""


class GpuUnusable(TargetError):
    """The machine seems to have a GPU, but it cannot be used."""


class DeviceError(Error):
    """A call to the device's driver failed."""


class GpuAbsent(DeviceError):
    """The machine lacks a vendor's driver, or the driver sees no GPU."""


class CompileError(Error):
    """None of a kernel's configs could be built and run."""


class VerificationFailed(Error):
    """A program's results differ from the reference's by more than the tolerance, so it was not saved."""


class HelperError(Error):
    """A process that Passlens started has died, and starting it again did not help."""


class CompilerError(Error):
    """Another compiler cannot be found or run, or has failed."""


class CountersError(Error):
    """Nsight Compute is missing, or could not read the counters."""


class ProgramFileError(Error):
    """A saved program cannot be read."""


class ProfileError(Error):
    """A profile cannot be read or written."""
