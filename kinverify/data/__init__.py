"""Folders and tables to one dataset type; folds, negatives and generated families."""

from kinverify.data.dataset import Dataset, Groups
from kinverify.data.generated import generate
from kinverify.data.images import read_faces
from kinverify.data.loading import load_dataset

__all__ = ["Dataset", "Groups", "generate", "load_dataset", "read_faces"]
