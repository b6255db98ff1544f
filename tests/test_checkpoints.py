import os
import sys
from pathlib import Path

import pytest
import torch
from own_parts import Cosine, SmallNetwork, Thumbnail

import kinverify
from kinverify import InputError
from kinverify.methods import DescribedFaces, TriSubject


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def edited(checkpoint, path, **changes):
    torch.save(torch.load(checkpoint, weights_only=True) | changes, path)
    return path


def test_holds_no_training_face(checkpoint, triples):
    """No stored row is near any face's descriptor, raw or whitened."""
    model, data = kinverify.load(checkpoint, trainer={"accelerator": "cpu"}), kinverify.load_dataset(triples)
    descriptors = DescribedFaces.read(data.paths, model.method, model.device).descriptors
    whitened = model.scorer.whiten(descriptors, torch.tensor(data.members)).transpose(1, 2).flatten(2).flatten(0, 1)
    state = torch.load(checkpoint, weights_only=True)["state_dict"]
    axes = state["common_axes"].transpose(0, 1).flatten(1)
    assert torch.cosine_similarity(axes[:, None], whitened, dim=-1).abs().max() < 0.6
    assert not any({len(data.paths), len(data), len(data) // 2} & set(tensor.shape) for tensor in state.values())


def test_damaged_foreign_and_newer_files_are_refused(checkpoint, tmp_path):
    whole = checkpoint.read_bytes()
    middle = len(whole) // 2
    flipped = bytes(byte ^ 1 for byte in whole[middle : middle + 64])
    for content in (b"", b"text", whole[:middle], whole[:middle] + flipped + whole[middle + 64 :]):
        (tmp_path / "bad.ckpt").write_bytes(content)
        with pytest.raises(InputError, match="not a kinverify checkpoint, or is damaged"):
            kinverify.load(tmp_path / "bad.ckpt")
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    with pytest.raises(InputError, match="not a kinverify checkpoint"):
        kinverify.load(tmp_path / "foreign.ckpt")
    with pytest.raises(InputError, match="newer kinverify"):
        kinverify.load(edited(checkpoint, tmp_path / "newer.ckpt", kinverify_format=2))
    with pytest.raises(InputError, match="does not match its method"):
        kinverify.load(edited(checkpoint, tmp_path / "hollow.ckpt", state_dict={}))


@pytest.mark.parametrize(
    "changes",
    [
        {"threshold": float("nan")},
        {"threshold": "high"},
        {"parents": 3},
        {"training": {}},
        {"training": None},
        {"method": ["a list"]},
        {"framing": {"eyes": [[0.3, 0.4]], "size": None}},
        {"framing": {"eyes": [[0.3, 0.4], [float("nan"), 0.4]], "size": None}},
        {"error_rates": [{"kin": 3}]},
        {"strangers": [[0.5]]},
    ],
    ids=str,
)
def test_a_faulty_record_is_refused_on_opening(changes, checkpoint, tmp_path):
    training = torch.load(checkpoint, weights_only=True)["training"]
    changes = {"training": training | changes} if changes.keys() <= training.keys() else changes
    with pytest.raises(InputError, match="does not match its method"):
        kinverify.load(edited(checkpoint, tmp_path / "faulty.ckpt", **changes))


def test_no_module_is_imported_on_its_word(cli, checkpoint, triples, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Method: ...")
    monkeypatch.syspath_prepend(tmp_path)
    planted = {"class_path": "planted.Method", "init_args": {}}
    for method, cause in (
        (planted, "name it again"),
        ({"class_path": "kinverify.methods.Cosine", "init_args": {"descriptor": planted}}, "name it again"),
        ({"class_path": "kinverify.methods.OfALaterRelease"}, "upgrade"),
    ):
        path = edited(checkpoint, tmp_path / "planted.ckpt", method=method)
        status, _, message = cli("predict", "--ckpt_path", path, "--data.root", triples, "--out", tmp_path / "run")
        assert (status, message.count("\n"), cause in message) == (2, 1, True)
    assert "planted" not in sys.modules


def test_runs_nothing_on_its_own_word(checkpoint, tmp_path):
    with pytest.raises(InputError, match="not a kinverify checkpoint"):
        kinverify.load(edited(checkpoint, tmp_path / "pickled.ckpt", training=Payload(tmp_path / "ran")))
    named = {"class_path": "os.mkdir", "init_args": {"path": str(tmp_path / "ran")}}
    with pytest.raises(InputError, match="name it again"):
        kinverify.load(edited(checkpoint, tmp_path / "named.ckpt", method=named))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("method", "own"), [(Cosine(power=0.5), Cosine), (TriSubject(descriptor=Thumbnail()), Thumbnail)]
)
def test_a_users_own_class_loads_when_named_again(method, own, triples, tmp_path):
    data = kinverify.load_dataset(triples)
    model = kinverify.fit(method, data)
    model.save(tmp_path / "own.ckpt")
    with pytest.raises(InputError, match=f"own_parts.{own.__name__}"):
        kinverify.load(tmp_path / "own.ckpt")
    assert kinverify.load(tmp_path / "own.ckpt", classes=[own]).predict(data).equals(model.predict(data))


def test_saving_replaces_a_file_only_on_request_and_never_in_part(checkpoint, tmp_path, monkeypatch):
    model, path = kinverify.load(checkpoint), tmp_path / "model.ckpt"
    path.write_text("precious")
    with pytest.raises(InputError, match="exists already"):
        model.save(path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            model.save(path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
    model.save(path, overwrite=True)
    assert kinverify.load(path).threshold == model.threshold


@pytest.mark.parametrize("method", ["tri-subject", "whitened", "fisher", "baselines", "robust", "finetune"])
def test_format_1_gives_the_scores_that_it_gave_when_written(method):
    folder = Path(__file__).parent / "format-1"
    questions = kinverify.load_dataset(folder / f"{method}.csv", questions=True)
    scores = kinverify.load(folder / f"{method}.ckpt", classes=[SmallNetwork(2)]).predict(questions)
    assert scores["score"].tolist() == pytest.approx(questions.table["score"].astype(float).tolist(), abs=1e-3)
    assert scores["decision"].tolist() == questions.table["decision"].astype(int).tolist()
