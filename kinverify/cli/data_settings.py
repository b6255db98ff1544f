"""The `--data.*` settings."""

from dataclasses import dataclass
from typing import Any

from kinverify.data import Dataset, load_dataset
from kinverify.errors import require
from kinverify.photos import FaceFinder, Finding
from kinverify.photos.finder import DetectorName


@dataclass
class DataSettings:
    """The data.

    Args:
        root: A data set's folder, recognised by its contents, a CSV table, or a list of FIW.
        images: The folder that a table's relative paths start from. By default it is the table's own.
        seed: Draws the folds and negatives that the data does not list.
        relation: Keep this relation alone.
        pool: For evaluate: fit one model for all relations, rather than one for each.
        test_root: For evaluate: test on this data set or table, rather than on the folds of root.
        test_images: The image folder of test_root.
        val_root: For fit, or evaluate with test_root: a data set or table that sets the threshold.
        val_images: The image folder of val_root.
        embeddings: A .npz file, keyed by image path, whose arrays take the place of all the images.
        triples: For FIW's folder: list couples with their child, rather than pairs.
        per_row: Where FIW names members: draw at most this many combinations of their images.
        photo_columns: For FIW: fill the photo columns from the images' names.
        detector: For photographs. By default YuNet, or Viola-Jones if YuNet's weights cannot be had.
        detector_weights: A local copy of kornia's yunet_final.pth, in place of its download.
        min_face: The size in pixels below which a face does not count.
        cropped: Whether the images are faces already cut out. By default each image shows that itself.
    """

    root: str | None = None
    images: str | None = None
    seed: int = 0
    relation: str | None = None
    pool: bool = False
    test_root: str | None = None
    test_images: str | None = None
    val_root: str | None = None
    val_images: str | None = None
    embeddings: str | None = None
    triples: bool = False
    per_row: int | None = None
    photo_columns: bool = False
    detector: DetectorName | None = None
    detector_weights: str | None = None
    min_face: int = FaceFinder.min_face
    cropped: bool | None = None

    def load(self, questions: bool = False) -> Dataset:
        require(self.root, "--data.root is missing; name a data set's folder or a CSV table")
        return self._load(
            str(self.root), self.images, relation=self.relation, questions=questions, per_row=self.per_row
        )

    def load_test(self) -> Dataset | None:
        return self._load(self.test_root, self.test_images) if self.test_root else None

    def load_validation(self) -> Dataset | None:
        return self._load(self.val_root, self.val_images) if self.val_root else None

    def _load(self, root: str, images: str | None, **options: Any) -> Dataset:
        names = "seed", "embeddings", "triples", "photo_columns", *Finding.__annotations__
        shared = {name: getattr(self, name) for name in names}
        return load_dataset(root, images=images, **shared, **options)
