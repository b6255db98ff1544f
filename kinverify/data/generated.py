"""Drawn families, written in each real layout, for the demo and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.io import savemat

from kinverify.data.drawing import LIGHTING, TRAITS, draw_face
from kinverify.data.kinfacew import FOLDERS
from kinverify.data.sampling import FOLDS, strangers
from kinverify.errors import require
from kinverify.photos.reading import GENERATED_MARK
from kinverify.progress import track

# A grandparent, their son, his wife and three children: what each row's member is to the others, in FIW's codes.
FIW_TIES = ("040666", "105444", "050444", "311022", "311202", "311220")
FIW_PHOTOS = 2

# Writes one new family, given a file for each wanted member: F, M, S or D.
FamilyWriter = Callable[[dict[str, Path]], None]


@dataclass(frozen=True)
class Artist:
    heritability: float
    shared_lighting: float
    random: np.random.Generator

    def child_of(self, father: np.ndarray, mother: np.ndarray) -> np.ndarray:
        inherited = np.where(self.random.random(TRAITS) < self.random.beta(4, 4), father, mother)
        return self.heritability**0.5 * inherited + (1 - self.heritability) ** 0.5 * self.random.normal(size=TRAITS)

    def write_face(self, path: Path, traits: np.ndarray, female: bool, scene: np.ndarray) -> None:
        own = self.random.normal(size=LIGHTING)
        lighting = self.shared_lighting**0.5 * scene + (1 - self.shared_lighting) ** 0.5 * own
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_face(traits, lighting, female, self.random).save(path, quality=92, comment=GENERATED_MARK)

    def write_family(self, files: dict[str, Path]) -> None:
        father, mother = self.random.normal(size=(2, TRAITS))
        scene = self.random.normal(size=LIGHTING)
        for member, path in files.items():
            child = self.child_of(father, mother)
            self.write_face(path, {"F": father, "M": mother}.get(member, child), member in "MD", scene)


def generate(
    folder: str | Path,
    families: int = 100,
    *,
    layout: Literal["tskinface", "kinfacew", "table", "fiw"] = "tskinface",
    heritability: float = 0.8,
    shared_lighting: float = 0.0,
    seed: int = 0,
) -> Path:
    """Draw families into an empty folder, and return the path to give to `load_dataset`.

    Every image carries a mark, by which results on it are labelled as generated.

    Args:
        folder: Where to write.
        families: The number of families in each relation.
        layout: TSKinFace's folders, KinFaceW's, FIW's, or a table of fathers, mothers and children.
        heritability: The share of a child's variance in each trait that comes from a parent. At 0 nobody is related.
        shared_lighting: The share of the lighting's variance that a family has in common, as in one photograph.
        seed: Draws everything.
    """
    folder = Path(folder)
    writers = {"tskinface": _write_tskinface, "kinfacew": _write_kinfacew, "table": _write_table}
    require(layout in (*writers, "fiw"), f"unknown layout {layout!r}; choose from {', '.join(writers)}, fiw")
    require(families >= 2 * FOLDS, f"{FOLDS} folds need at least {2 * FOLDS} families, not {families}")
    require(0 <= heritability <= 1 and 0 <= shared_lighting <= 1, "heritability and shared_lighting go from 0 to 1")
    require(not folder.exists() or not any(folder.iterdir()), f"{folder} is not empty; name a new folder")
    random = np.random.default_rng(seed)
    artist = Artist(heritability, shared_lighting, random)
    if layout == "fiw":
        return _write_fiw(folder, families, artist)
    return writers[layout](folder, families, artist.write_family, random)


def _write_tskinface(folder: Path, families: int, write_family: FamilyWriter, random: np.random.Generator) -> Path:
    with_both = families * 2 // 5
    counts = {"FMD": families - with_both, "FMS": families - with_both, "FMSD": with_both}
    numbered = [(kind, number) for kind, count in counts.items() for number in range(1, count + 1)]
    root = folder / "TSKinFace_Data" / "TSKinFace_cropped"
    for kind, number in track(numbered, "Drawing families"):
        write_family({member: root / kind / f"{kind}-{number}-{member}.jpg" for member in kind})
    return folder


def _write_kinfacew(folder: Path, families: int, write_family: FamilyWriter, random: np.random.Generator) -> Path:
    (folder / "meta_data").mkdir(parents=True)
    for relation, subfolder in track(list(FOLDERS.items()), "Drawing families"):
        names = [[f"{relation.lower()}_{number + 1:03}_{side}.jpg" for side in (1, 2)] for number in range(families)]
        for pair in names:
            write_family(
                {member: folder / "images" / subfolder / name for member, name in zip(relation, pair, strict=True)}
            )
        rows = []
        for fold, numbers in enumerate(np.array_split(random.permutation(families), FOLDS), start=1):
            for label, children in ((1, numbers), (0, numbers[strangers(numbers, random, "a fold")])):
                rows += [[fold, label, names[a][0], names[b][1]] for a, b in zip(numbers, children, strict=True)]
        savemat(folder / "meta_data" / f"{relation.lower()}_pairs.mat", {"pairs": np.array(rows, dtype=object)})
    return folder


def _write_table(folder: Path, families: int, write_family: FamilyWriter, random: np.random.Generator) -> Path:
    rows = []
    for number in track(range(1, families + 1), "Drawing families"):
        names = {member: f"faces/{number}-{member}.jpg" for member in ("F", "M", "SD"[number % 2])}
        write_family({member: folder / name for member, name in names.items()})
        rows.append(list(names.values()))
    pd.DataFrame(rows, columns=["father", "mother", "child"]).to_csv(folder / "families.csv", index=False)
    return folder / "families.csv"


def _write_fiw(folder: Path, families: int, artist: Artist) -> Path:
    """Every member is in each of the family's photographs."""
    for number in track(range(1, families + 1), "Drawing families"):
        family = folder / f"F{number:04}"
        grandparent, unseen, mother = artist.random.normal(size=(3, TRAITS))
        father = artist.child_of(grandparent, unseen)
        traits = [grandparent, father, mother, *(artist.child_of(father, mother) for _ in range(3))]
        female = [number % 2 == 0, False, True, False, True, number % 4 < 2]
        for photo in range(FIW_PHOTOS * number, FIW_PHOTOS * (number + 1)):
            scene = artist.random.normal(size=LIGHTING)
            for index, person in enumerate(zip(traits, female, strict=True)):
                artist.write_face(family / f"MID{index + 1}" / f"P{photo:05}_face{index}.jpg", *person, scene)
        numbers = range(1, len(traits) + 1)
        members = pd.DataFrame(map(list, FIW_TIES), pd.Index(numbers, name="MID"), numbers)
        members.assign(Name="drawn", Gender=np.where(female, "Female", "Male")).to_csv(family / "mid.csv")
    return folder
