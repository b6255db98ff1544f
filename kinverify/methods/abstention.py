"""The rows of a prediction that get no decision."""

import numpy as np
import pandas as pd

from kinverify.data.dataset import ANSWERS, REASON_COLUMN, TRIPLE, Mask

NO_FACE_REASON, SAME_FACE_REASON = "an image has no face", "parent and child are the same face"


def withhold_decisions(scores: pd.DataFrame, has_faces: Mask, is_same_face: Mask) -> pd.DataFrame:
    """Empty the answers that would mislead, and add the reason. Without such rows, `scores` is returned as it is.

    Args:
        scores: A table with some of the columns in `ANSWERS`.
        has_faces: `(N,)`, whether every image of a row shows a face. Other rows lose their score too.
        is_same_face: `(parents, N)`, whether each parent's image is a copy of the child's.
    """
    if has_faces.all() and not is_same_face.any():
        return scores
    same_face_by_role = dict(zip(TRIPLE, is_same_face, strict=False))
    columns = {}
    for name in scores.columns.intersection(ANSWERS):
        role, _, quantity = name.rpartition("_")
        is_copy = same_face_by_role[role] if role else is_same_face.any(0)
        values = scores[name].astype("Int64" if quantity == "decision" else float)
        columns[name] = values.where(has_faces if quantity == "score" else has_faces & ~is_copy)
    reasons = np.select([~has_faces, is_same_face.any(0)], [NO_FACE_REASON, SAME_FACE_REASON], "")
    return scores.assign(**columns, **{REASON_COLUMN: reasons})
