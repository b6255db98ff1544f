"""How well `search` finds children in FIW: `python benchmarks/retrieval.py TABLE [--presets ...]`.

TABLE lists labelled pairs of FIW's images, in folds. Models are fitted on folds 1 and 2. The gallery is every image of
the other folds' families, and each of their parents is asked about with one image. Other members of the parent's
family, and faces from that image's photograph, count neither way. A child that is set apart counts as missed.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import kinverify
from kinverify.ops.cases import TOGETHER

RANKS = 1, 10, 100
EXPECTED = 1, 10, 100


def identities(files):
    return files.str.extract(r"(?P<member>(?P<family>F\d+)/MID\d+)/(?P<photo>P\d+)_")


def ask(model, gallery, parent, children):
    ranking = model.search(gallery, parent=parent, cropped=True)
    faces = pd.concat([ranking.candidates, ranking.set_apart], ignore_index=True)
    who, asked = identities(faces["file"]), identities(pd.Series([parent])).iloc[0]
    elsewhere, apart = who["photo"] != asked["photo"], faces["rank"].isna()
    child, stranger = who["member"].isin(children) & elsewhere, who["family"] != asked["family"]
    hits = child[(child | stranger) & ~apart].to_numpy()
    figures = {"mAP": (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].sum() / child.sum()}
    figures |= {f"rank {rank}": hits[:rank].any() for rank in RANKS}
    figures["children's share"] = child.sum() / len(hits)
    groups = {"self": (who["member"] == asked["member"]) & elsewhere, "children": child, "strangers": stranger}
    figures |= {f"set apart: {name}": apart[rows].mean() for name, rows in groups.items()}
    counts = {
        f"strangers where {most} are expected": (faces["strangers_expected"][stranger] <= most).sum()
        for most in EXPECTED
    }
    return {name: 100.0 * value for name, value in figures.items()} | counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--presets", nargs="*", default=["default", "rsbm-plus", "robust"])
    options = parser.parse_args()
    data = kinverify.load_dataset(options.table, cropped=True)
    development = (data.table["fold"] <= 2).to_numpy(bool)
    kin = data.portable_table()[~development & (data.table["label"] == 1) & (data.groups.cases != TOGETHER)]
    kin = kin.assign(member=identities(kin["parent"])["member"], child=identities(kin["child"])["member"])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KINVERIFY_CACHE"], gallery = str(Path(folder, "cache")), Path(folder, "gallery")
        gallery.mkdir()
        for family in {Path(parent).parents[1] for parent in kin["parent"]}:
            (gallery / family.name).symlink_to(family)
        print(f"{kin['member'].nunique()} parents, {len(list(gallery.glob('*/*/*.jpg')))} faces")
        for preset in options.presets:
            model = kinverify.load() if preset == "default" else kinverify.fit(preset, data.subset(development))
            each = [ask(model, gallery, own["parent"].iloc[0], set(own["child"])) for _, own in kin.groupby("member")]
            print(f"{preset}\n{pd.DataFrame(each).mean().round(1).to_string()}", flush=True)


if __name__ == "__main__":
    main()
