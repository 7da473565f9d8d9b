"""Which runs of the corpus are recorded, and where."""

from cases import HEALTHY, OTHER_FRAMEWORKS, PYTORCH_AND_NATIVE
from dev.cache import ROOT

FOLDER = ROOT / "crates/explain/tests/corpus/recordings"
FAULTY = PYTORCH_AND_NATIVE + OTHER_FRAMEWORKS
# Each with whether it follows the advice. A leak that is mended is a healthy job that looks much like a leak.
EVERY = [(case, False) for case in FAULTY + HEALTHY] + [(case, True) for case in FAULTY if case.warns]


def file_name(case, is_fixed):
    return f"{case.file.split('.')[0]}.{case.name}{'.fixed' * is_fixed}.xz"
