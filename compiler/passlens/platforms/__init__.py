"""The back ends, one for each platform. A back end holds everything that differs between platforms."""

from __future__ import annotations

from passlens.architecture import Architecture, Platform
from passlens.platforms.base import BackEnd
from passlens.platforms.cpu import Cpu
from passlens.platforms.gpu import Amd, Interpreter, Nvidia

_BACK_ENDS: dict[Platform, type[BackEnd]] = {
    Platform.CUDA: Nvidia,
    Platform.HIP: Amd,
    Platform.CPU: Cpu,
    Platform.INTERPRETER: Interpreter,
}


def back_end_of(arch: Architecture) -> BackEnd:
    return _BACK_ENDS[arch.platform](arch)
