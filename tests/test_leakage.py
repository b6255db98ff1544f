"""Copies of images and named families never reach both training and testing."""

import numpy as np
import pandas as pd
import pytest
import torch
from own_parts import Cosine
from PIL import Image, ImageOps
from portraits import scaled

import kinverify
from kinverify import InputError
from kinverify.data import read_faces
from kinverify.photos import duplicates
from kinverify.photos.duplicates import FaceSignatures, find_similar_pairs

TRANSFORMS = {
    "re-encoded": lambda image: image,
    "enlarged": lambda image: scaled(image, 1.7),
    "reduced": lambda image: scaled(image, 0.75),
    "mirrored": ImageOps.mirror,
    "gray": lambda image: image.convert("L"),
}


@pytest.fixture(scope="module")
def table(triples):
    return pd.read_csv(triples).map(triples.parent.joinpath)


def write_table(table, path):
    table.to_csv(path, index=False)
    return path


def copy_images(table, directory, transform):
    def copy_image(path):
        transform(Image.open(path)).save(directory / path.name, quality=75)
        return directory / path.name

    return table.map(copy_image)


def count_rows_with_families(table_path, row_indices):
    """Count the samples, drawn negatives included, that have a face from these rows of the table."""
    faces = set(pd.read_csv(table_path).iloc[row_indices, :3].to_numpy().ravel())
    return int(kinverify.load_dataset(table_path).table[["father", "mother", "child"]].isin(faces).any(axis=1).sum())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_copies_of_test_images_are_excluded_from_training(table, name, tmp_path):
    train_path = write_table(table[:48], tmp_path / "train.csv")
    test_table = pd.concat([copy_images(table[:5], tmp_path, TRANSFORMS[name]), table[48:]])
    result = kinverify.evaluate(Cosine(), train_path, test_data=write_table(test_table, tmp_path / "test.csv"))
    assert result.summary["left_out_of_training"] == count_rows_with_families(train_path, range(5))


def test_copies_in_another_fold_are_excluded_from_training(table, tmp_path):
    copies = copy_images(table[:2], tmp_path, TRANSFORMS["enlarged"])
    rows = pd.concat([table[:30], copies]).assign(fold=[1] * 10 + [2] * 10 + [3] * 12)
    path = write_table(rows, tmp_path / "table.csv")
    expected = count_rows_with_families(path, [0, 1, 30, 31])
    assert kinverify.evaluate(Cosine(), path).summary["left_out_of_training"] == expected


def test_named_family_in_both_tables_is_excluded_from_training(table, tmp_path):
    names = [f"Müller {index}" for index in range(48)]
    train_path = write_table(table[:48].assign(family=names), tmp_path / "train.csv")
    test_names = ["MÜLLER  3", "müller 7", *(f"Other {index}" for index in range(10))]
    test_path = write_table(table[48:].assign(family=test_names), tmp_path / "test.csv")
    result = kinverify.evaluate(Cosine(), train_path, test_data=test_path)
    assert result.summary["left_out_of_training"] == count_rows_with_families(train_path, [3, 7])


def test_inferred_family_names_do_not_match_across_tables(table, cli, tmp_path):
    paths = [write_table(part, tmp_path / f"{len(part)}.csv") for part in (table[:48], table[48:])]
    for path in paths:
        cli("export", "--data.root", path, "--out", path.with_suffix(".txt"))
    for train_path, test_path in (paths, [path.with_suffix(".txt") for path in paths]):
        assert kinverify.evaluate(Cosine(), train_path, test_data=test_path).summary["left_out_of_training"] == 0


def test_unrecognized_column_that_links_two_tables_is_named(table, tmp_path):
    train_path = write_table(table[:48].assign(clan=[f"c{index}" for index in range(48)]), tmp_path / "train.csv")
    test_path = write_table(table[48:].assign(clan=[f"c{index}" for index in range(46, 58)]), tmp_path / "test.csv")
    with pytest.raises(InputError, match="'clan' looks like one"):
        kinverify.evaluate(Cosine(), train_path, test_data=test_path)


def test_fitted_model_is_not_tested_on_its_training_faces_or_families(table, tmp_path):
    train_path = write_table(table[:40].assign(family=[f"a{index}" for index in range(40)]), tmp_path / "train.csv")
    kinverify.fit(Cosine(), train_path).save(tmp_path / "model.ckpt")
    test_table = pd.concat([copy_images(table[:2], tmp_path, TRANSFORMS["enlarged"]), table[40:]])
    test_names = [*(f"b{index}" for index in range(21)), "A9"]
    test_path = write_table(test_table.assign(family=test_names), tmp_path / "test.csv")
    model = kinverify.load(tmp_path / "model.ckpt", classes=[Cosine])
    result = kinverify.evaluation.measure_model(model, kinverify.load_dataset(test_path))
    expected = count_rows_with_families(test_path, [0, 1, 21])
    assert (result.summary["seen_in_training"], len(result.scores)) == (expected, 44 - expected)


def test_mirrored_signature_equals_signature_of_mirrored_pixels(table):
    pixels = read_faces([*table["child"][:8]]).pixels
    expected = FaceSignatures.from_pixels(pixels.flip(3)).values
    np.testing.assert_allclose(FaceSignatures.from_pixels(pixels).mirror_faces().values, expected, atol=1)


def test_perceptual_hash_is_stable():
    """Checkpoints store these hashes, so the projection must never change."""
    values = (np.arange(duplicates.SIGNATURE_LENGTH) * 37 % 251 - 125).astype(np.int8)[None]
    assert (
        duplicates._compute_hashes(FaceSignatures(values, np.zeros(1, bool)), 0)[0, :8].tobytes().hex()
        == "f6cfc5df8d9e147e"
    )


def test_indexed_search_finds_the_pairs_of_an_exhaustive_search():
    random = np.random.default_rng(0)
    originals = random.normal(size=(4000, 64)) + 0.7
    vectors = np.concatenate([originals, originals[:500] + random.normal(0, 0.12, (500, 64))])
    vectors = (25 * random.permutation(vectors)).round().clip(-127, 127).astype(np.int8)
    unit_vectors = torch.nn.functional.normalize(torch.tensor(vectors, dtype=torch.float32))
    expected = (unit_vectors @ unit_vectors.T >= 0.975).triu(1).nonzero()
    assert len(expected) == 500
    assert find_similar_pairs(vectors, 0.975).tolist() == expected.tolist()


def test_indexed_search_makes_a_fixed_number_of_comparisons_for_each_row():
    def count_comparisons(row_count):
        vectors = np.random.default_rng(0).integers(-127, 128, (row_count, 16), np.int8)
        return sum(blocks.size * blocks.shape[1] for blocks in duplicates._generate_blocks(vectors))

    assert count_comparisons(40_960) == 10 * count_comparisons(4096)


def test_paths_in_fiw_layout_name_the_families_of_a_plain_table(fiw, tmp_path):
    kin = kinverify.load_dataset(fiw).table.query("label == 1 and relation == 'FS'")
    unlinked = kin[kin["parent"].str.contains("MID2")].iloc[np.sort(np.r_[0:120:4, 3:120:4])]
    table = kinverify.load_dataset(write_table(unlinked[["parent", "child"]], tmp_path / "pairs.csv")).table
    path_families = table["parent"].str.extract(r"/(F\d+)/")[0]
    assert table.groupby(path_families)["parent"].nunique().eq(2).all()
    assert table.groupby(path_families)["fold"].nunique().eq(1).all()
