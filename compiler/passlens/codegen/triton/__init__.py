"""The GPU back end. Only `toolchain` and `module` import Triton."""
