"""The file names of the published benchmarks, whose images are trusted to be face crops."""

import re
from pathlib import Path

FIW_MEMBER = r"f\d+[/\\]mid\d+"
# A member, one of a member's images, or an image of the anonymised test sets.
FIW_NAME = rf"(?i)(?:.*[/\\])?(?:{FIW_MEMBER}(?:[/\\].*)?|face\d+\.\w+)"
BENCHMARK_FACE = re.compile(
    rf"/(?:{FIW_MEMBER}/p\d+_face\d+"
    r"|images/(?:father|mother)-(?:son|dau)/[fm][sd]_\d+_[12]"
    r"|(fmd|fms|fmsd)/\1-\d+-[fmsd]"
    r"|family101_150x120/[^/]+/[^/]+/[^/]+)\.jpg$",
    re.IGNORECASE,
)


def is_benchmark_face(picture: object) -> bool:
    """Return whether `picture` is a path in the directory layout of FIW, KinFaceW, TSKinFace or Family101."""
    return isinstance(picture, Path) and BENCHMARK_FACE.search(picture.absolute().as_posix()) is not None
