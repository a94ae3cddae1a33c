"""Where the repository keeps the files that tests read."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIGRAPHX_LOGS = ROOT / "tests/logs/migraphx"
TORCH_TRACES = ROOT / "tests/logs/torch"
RELEASES = ROOT / "tests/release"
RELEASE_0_1_0 = RELEASES / "0.1.0"
RELEASE_0_2_0 = RELEASES / "0.2.0"
# The shipped sweeps of Passlens's three modes. A third example compares it with torch.compile.
OWN_EXAMPLES = [ROOT / f"resources/passlens_resources/examples/{name}-h100.passlens" for name in ("resnet50", "vit")]
