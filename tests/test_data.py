import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import loadmat

from kinverify import InputError, load_dataset
from kinverify.data import Dataset, generate, read_faces
from kinverify.data.sampling import strangers
from kinverify.data.splits import complete


def test_kinfacew_keeps_its_official_folds_and_negatives(kinfacew):
    table = load_dataset(kinfacew, relation="MD").table
    listed = loadmat(kinfacew / "meta_data/md_pairs.mat", simplify_cells=True)["pairs"]
    folder = kinfacew / "images/mother-dau"
    expected = [[fold, label, str(folder / parent), str(folder / child)] for fold, label, parent, child in listed]
    assert table[["fold", "label", "parent", "child"]].to_numpy().tolist() == expected
    assert ((table["family"] == table["child_family"]) == (table["label"] == 1)).all()


def test_tskinface_has_the_papers_folds(tmp_path):
    for kind, count in {"FMD": 274, "FMS": 285, "FMSD": 228}.items():
        (tmp_path / kind).mkdir()
        for number in range(1, count + 1):
            for member in kind:
                (tmp_path / kind / f"{kind}-{number}-{member}.jpg").touch()
    data = load_dataset(tmp_path)
    kin = data.table[data.table["label"] == 1]
    assert data.benchmark
    assert kin.groupby(["relation", "fold"]).size().tolist() == [100, 100, 100, 100, 102, 102, 102, 102, 102, 105]
    daughters = kin[kin["relation"] == "FM-D"]
    names = daughters["child"].str.rsplit("/", n=1).str[1].to_numpy()
    assert names[[9, 100, 273, 274]].tolist() == ["FMD-10-D.jpg", "FMD-101-D.jpg", "FMD-274-D.jpg", "FMSD-1-D.jpg"]
    assert daughters["family"].iloc[204] == daughters["family"].iloc[215]


def test_negatives_use_each_couple_and_child_once_inside_their_fold(tskinface):
    for _, rows in load_dataset(tskinface).table.groupby(["relation", "fold"]):
        kin, others = rows[rows["label"] == 1], rows[rows["label"] == 0]
        for column in ("father", "mother", "child"):
            assert sorted(kin[column]) == sorted(others[column])
        real_father = others["child"].map(kin.set_index("child")["father"])
        assert (real_father != others["father"]).all()


def test_the_data_seed_alone_draws_the_samples(triples):
    assert load_dataset(triples).table.equals(load_dataset(triples).table)
    assert not load_dataset(triples, seed=1).table.equals(load_dataset(triples).table)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(0, 99))
def test_strangers_are_a_permutation_across_families_whenever_one_exists(families, seed):
    families, random = np.array(families), np.random.default_rng(seed)
    if 2 * np.bincount(families).max() > len(families):
        with pytest.raises(InputError, match="more than half"):
            strangers(families, random, "here")
    else:
        partners = strangers(families, random, "here")
        assert sorted(partners) == list(range(len(families)))
        assert (families[partners] != families).all()


@given(st.lists(st.integers(1, 2), min_size=25, max_size=40), st.integers(0, 99), st.booleans())
def test_drawn_folds_keep_families_whole_and_negatives_inside(children, seed, named):
    rows = [
        (f"{home}/p", f"{home}/c{child}", str(home)) for home, count in enumerate(children) for child in range(count)
    ]
    kin = pd.DataFrame(rows, columns=["parent", "child", "family"])
    faces, names = pd.factorize(kin[["parent", "child"]].to_numpy().ravel())
    listed = Dataset("", kin if named else kin[["parent", "child"]], [*map(Path, names)], faces.reshape(-1, 2), "")
    data = complete(listed, seed)
    table, homes = data.table, data.table[["parent", "child"]].map(lambda name: name.partition("/")[0])
    assert (names[data.members] == table[["parent", "child"]].to_numpy()).all()
    assert ((homes["parent"] == homes["child"]) == (table["label"] == 1)).all()
    assert (pd.concat([table["fold"]] * 2).groupby(homes.to_numpy().ravel("F")).nunique() == 1).all()
    assert np.ptp(table[table["label"] == 1].groupby("fold").size()) <= max(children)
    for role in ("parent", "child"):
        assert sorted(table[role][table["label"] == 0]) == sorted(kin[role])
    assert complete(listed, seed).table.equals(table)


def test_a_photograph_is_one_photograph_however_it_is_typed(triples, tmp_path):
    table = pd.read_csv(triples)[:2].assign(father_photo=["IMG 1", ""], child_photo=["img\xa01", "IMG 2"])
    table.to_csv(tmp_path / "photos.csv", index=False)
    photos = load_dataset(tmp_path / "photos.csv", images=triples.parent, questions=True).photos
    assert photos.tolist() == [[0, -1, 0], [-1, -1, 1]]


def test_an_invisible_name_leaves_the_photograph_unknown(triples, tmp_path):
    table = pd.read_csv(triples)[:2].assign(father_photo=["\N{ZERO WIDTH SPACE}", ""], child_photo=["", "IMG 2"])
    table.to_csv(tmp_path / "photos.csv", index=False)
    photos = load_dataset(tmp_path / "photos.csv", images=triples.parent, questions=True).photos
    assert photos.tolist() == [[-1, -1, -1], [-1, -1, 0]]


def test_missing_images_are_counted_and_named_on_loading(tmp_path):
    rows = "".join(f"Папа{number}.jpg,{number}.jpg\n" for number in range(20))
    (tmp_path / "table.csv").write_text(f"parent,child\n{rows}", encoding="cp1251")
    with pytest.raises(InputError, match=r"40 of 40 images are missing: \S+0.jpg, .* and 37 more.*save it as UTF-8"):
        load_dataset(tmp_path / "table.csv")


def test_tskinface_is_found_in_the_download_among_litter(tskinface, tmp_path):
    root = shutil.copytree(tskinface, tmp_path / "TSKinFace" / "TSKinFace") / "TSKinFace_Data"
    shutil.copytree(tskinface, tmp_path / "__MACOSX")
    (root / "TSKinFace_source/FMD").mkdir(parents=True)
    for litter in ("source/FMD/FMD-1.jpg", "cropped/.DS_Store", "cropped/FMD/Thumbs.db", "cropped/FMD/._FMD-99-F.jpg"):
        (root / f"TSKinFace_{litter}").touch()
    (root / "TSKinFace_cropped/FMD/FMD-1-F.jpg").rename(root / "TSKinFace_cropped/FMD/FMD-1-F.JPG")
    np.testing.assert_array_equal(load_dataset(tmp_path).members, load_dataset(tskinface).members)


def test_a_folder_is_found_below_a_doubled_root_and_among_litter(kinfacew, tmp_path):
    root = shutil.copytree(kinfacew, tmp_path / "KinFaceW" / "KinFaceW")
    shutil.copytree(kinfacew, tmp_path / "KinFaceW" / "__MACOSX")
    (root / "images/father-son/Thumbs.db").touch()
    (root / "images/father-son/fs_001_1.jpg").rename(root / "images/father-son/fs_001_1.JPG")
    np.testing.assert_array_equal(load_dataset(tmp_path).members, load_dataset(kinfacew).members)


def test_a_folder_with_two_data_sets_is_refused(kinfacew, tmp_path):
    for name in ("one", "two"):
        shutil.copytree(kinfacew, tmp_path / name)
    with pytest.raises(InputError, match="several data sets"):
        load_dataset(tmp_path)


def test_rows_that_share_a_face_stay_in_one_fold_and_are_never_strangers(triples, tmp_path):
    families = pd.read_csv(triples)
    pairs = pd.concat(
        [families[[parent, "child"]].set_axis(["parent", "child"], axis=1) for parent in ("father", "mother")]
    )
    pairs.assign(child_age=np.tile(np.arange(60), 2)).to_csv(tmp_path / "pairs.csv", index=False)
    table = load_dataset(tmp_path / "pairs.csv", images=triples.parent).table
    of_parent, of_child = (table[role].str.extract(r"(\d+)")[0].astype(int) for role in ("parent", "child"))
    assert ((of_parent == of_child) == (table["label"] == 1)).all()
    assert (table.groupby(of_parent)["fold"].nunique() == 1).all()
    assert (table.groupby(of_child)["fold"].nunique() == 1).all()
    assert (table["child_age"].astype(int) == of_child - 1).all()


def test_negatives_that_chain_the_families_never_put_a_test_face_in_training(triples, tmp_path):
    kin = pd.read_csv(triples)
    chained = pd.concat([kin.assign(label=1), kin.assign(label=0, child=np.roll(kin["child"], 1))])
    chained.to_csv(tmp_path / "chained.csv", index=False)
    data = load_dataset(tmp_path / "chained.csv", images=triples.parent)
    assert data.table.groupby("fold").size().tolist() == [24] * 5
    for fold, mask in enumerate(data.groups.training_masks()[1:], start=1):
        tested = data.table[data.table["fold"] == fold]
        assert mask.sum() > 40
        assert not set(data.table[mask][list(data.roles)].stack()) & set(tested[list(data.roles)].stack())


def test_one_image_in_two_folds_is_named_however_it_is_spelt(triples, tmp_path):
    table = pd.read_csv(triples).assign(fold=np.arange(60) % 5 + 1)
    table.loc[1, "father"] = "faces/../faces/1-F.jpg"
    table.to_csv(tmp_path / "leak.csv", index=False)
    with pytest.raises(InputError, match=r"1-F\.jpg is in folds 1 and 2"):
        load_dataset(tmp_path / "leak.csv", images=triples.parent)


def test_backslashes_and_decomposed_accents_find_the_file(tmp_path):
    (tmp_path / "faces").mkdir()
    files = [tmp_path / "faces" / name for name in ("Zoe\u0308.jpg", "b.jpg")]
    for file in files:
        file.touch()
    (tmp_path / "table.csv").write_text("parent,child\nfaces/Zo\u00eb.jpg,faces\\b.jpg", encoding="utf-8")
    assert load_dataset(tmp_path / "table.csv", questions=True).paths == files


def test_rotated_gray_and_16_bit_files_give_the_same_face(tmp_path):
    gray = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(gray).convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.png", exif=exif)
    faces = read_faces(sorted(tmp_path.iterdir()))
    assert (faces.pixels.numpy() == gray).all()
    assert not faces.generated


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="250 megapixels"):
        read_faces([tmp_path / "huge.png"])


@pytest.mark.parametrize(("heritability", "shared_lighting", "alike"), [(0, 0, False), (1, 0, True), (0, 1, True)])
def test_generated_relatives_are_alike_by_heredity_or_by_lighting(tmp_path, heritability, shared_lighting, alike):
    data = load_dataset(
        generate(tmp_path, 80, layout="table", heritability=heritability, shared_lighting=shared_lighting)
    )
    faces = read_faces(data.paths)
    pixels = faces.pixels.flatten(1).float().numpy()[data.members]
    distance = np.abs(pixels[:, :2].mean(1) - pixels[:, 2]).mean(1)
    assert (distance[:80].mean() < 0.92 * distance[80:].mean()) == alike
    assert faces.generated
