"""Family101, as the triples of section V-D of Qin et al. That paper does not list its 48 families."""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from kinverify.data.layout import Listing, entries
from kinverify.data.sampling import balanced_folds, linked
from kinverify.errors import require
from kinverify.text import read_text

NAME = "Family101"
LIST = "family101.txt"
ROLES = {"HUSB": "father", "WIFE": "mother", "SONN": "child", "DAUG": "child"}
MEMBERS = {"father": 1, "mother": 1, "child": 2}
IMAGES = 3
FOLDS = 4

# For each extended family and the number of a household in it: the people in each role.
Households = dict[tuple[str, str], dict[str, list[str]]]


def recognises(folder: Path) -> bool:
    return LIST in entries(folder)


def _households(path: Path) -> Households:
    households: Households = defaultdict(lambda: defaultdict(list))
    family = ""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        number, role, name = [*line.strip().split(maxsplit=2), "", ""][:3]
        require(
            name and (role == "FAMI" or (role in ROLES and family)),
            f"{path}, line {line_number}: expected '0 FAMI name', and under it lines such as '1 HUSB name'; "
            "unpack the data set again",
        )
        if role == "FAMI":
            family = name
        else:
            households[family, number][ROLES[role]].append(name)
    return households


def _first_images(root: Path, family: str, person: str) -> list[str]:
    files = [path for path in entries(root / family / person).values() if path.suffix.lower() == ".jpg"]
    return [f"{family}/{person}/{path.name}" for path in files[:IMAGES]]


def read(root: Path) -> Listing:
    """Every household with a father, a mother and two children who have three images each gives 54 triples."""
    images, rows, people = entries(root).get("family101_150x120", root), [], []
    for (family, _), household in _households(entries(root)[LIST]).items():
        pictured = {
            role: {
                name: faces for name in household[role] if len(faces := _first_images(images, family, name)) == IMAGES
            }
            for role in MEMBERS
        }
        one_couple = len(household["father"]) == len(household["mother"]) == 1  # or a child's parents are unclear
        if one_couple and all(len(pictured[role]) >= count for role, count in MEMBERS.items()):
            names = {role: list(pictured[role])[:count] for role, count in MEMBERS.items()}
            choices = [[face for name in names[role] for face in pictured[role][name]] for role in MEMBERS]
            rows += [(*triple, family) for triple in product(*choices)]
            people += [(family, f"/{name}") for role in MEMBERS for name in names[role]]
    require(
        len({family for family, _ in people}) >= 2 * FOLDS,
        f"{images} has fewer than {2 * FOLDS} families with a father, a mother and two children of three images each; "
        "put the list beside the families' folders, or beside Family101_150x120",
    )
    # Someone who married into another listed family is in both, which then count as one.
    nodes, names_of_nodes = pd.factorize(np.ravel(people))
    sets = pd.Series(names_of_nodes, linked(nodes.reshape(-1, 2), len(names_of_nodes)))
    table = pd.DataFrame(rows, columns=[*MEMBERS, "family"])
    table["family"] = table["family"].map(dict(zip(sets, sets.groupby(level=0).transform("first"), strict=True)))
    families = pd.factorize(table["family"])[0]
    folds = balanced_folds(families, np.zeros_like(families), np.random.default_rng(0), FOLDS)
    return Listing(f"Family101, {len(rows) // (2 * IMAGES**3)} households", table.assign(fold=folds), images)
