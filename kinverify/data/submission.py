"""Answers to a challenge's list, in the form that it takes."""

import numpy as np
import pandas as pd
from scipy.special import expit

from kinverify.data.fiw_faces import LISTED_ROW
from kinverify.data.fiw_lists import KAGGLE_COLUMN


def submission(scores: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Kaggle's `img_pair,is_related` for its own list, and else RFIW's `index,label`. Members get their mean."""
    scores = scores.assign(score=scores["score"].where(scores["decision"].notna()))  # no decision counts as non-kin
    rows = scores.groupby(scores.get(LISTED_ROW, np.arange(len(scores))), sort=False)
    margins = (rows["score"].mean() - threshold).fillna(-np.inf)
    if KAGGLE_COLUMN in scores:
        related = rows["probability"].mean().fillna(0) if "probability" in scores else expit(margins)
        return pd.DataFrame({KAGGLE_COLUMN: rows[KAGGLE_COLUMN].first(), "is_related": related})
    index = rows["index"].first() if "index" in scores else np.arange(len(margins))
    return pd.DataFrame({"index": index, "label": (margins > 0).astype(int)})
