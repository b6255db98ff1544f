import json

import numpy as np
import pytest
import torch
from oracles import array
from own_parts import PullTogether, SmallNetwork
from pytorch_lightning import Callback
from scipy.special import logsumexp
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

import kinverify
from kinverify.features import ModuleBackbone
from kinverify.methods import FineTuned
from kinverify.models import Bilinear, ContrastiveLoss
from kinverify.training import ProximalAdam, fit_bilinear


def small(**settings):
    torch.manual_seed(0)
    backbone = ModuleBackbone(SmallNetwork(), 32)
    return FineTuned(backbone, **{"trained": 1.0, "epochs": 4, "batch": 24, "rate": 3e-3} | settings)


class Recorder(Callback):
    def __init__(self, interrupt_at=None):
        self.interrupt_at, self.losses, self.types = interrupt_at, [], set()

    def on_train_start(self, trainer, module):
        module.model.backbone.network.stem.register_forward_hook(lambda _, __, out: self.types.add(out.dtype))

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.losses.append(float(outputs["loss"]))
        if trainer.global_step == self.interrupt_at:
            raise MemoryError


def test_proximal_adam_reaches_the_batch_solvers_optimum_and_its_rank(device):
    left, right = torch.randn(2, 200, 2, 6, device=device)
    labels = (left[:, 0, 0] * right[:, 0, 1] + left[:, 1, 2] * right[:, 1, 2] > 0).float()
    head, optimum = (Bilinear(2, 6, 6).to(device) for _ in range(2))
    fit_bilinear(optimum, left, right, labels, trace_weight=20.0, tolerance=1e-6)
    optimizer = ProximalAdam(head.parameters(), lr=0.02, trace_weight=20.0)
    for _ in range(400):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(head(left, right), labels[:, None].expand(-1, 2), reduction="sum").backward()
        optimizer.step()
    torch.testing.assert_close(head.weight, optimum.weight, atol=5e-3, rtol=0)
    ranks = [torch.linalg.matrix_rank(each.weight, atol=1e-4).tolist() for each in (head, optimum)]
    assert ranks[0] == ranks[1]
    assert 0 < max(ranks[0]) < 6


def test_without_a_penalty_it_is_adam():
    start = torch.randn(3, 4)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    for weights, optimizer in ((ours, ProximalAdam([ours], 0.1)), (theirs, torch.optim.Adam([theirs], 0.1))):
        for _ in range(20):
            optimizer.zero_grad()
            optimizer.step(lambda weights=weights: weights.sin().sum().backward())
    torch.testing.assert_close(ours, theirs)


def test_the_contrastive_loss_leaves_out_a_faces_other_relatives():
    (parents, children), families = normalize(torch.randn(2, 5, 4), dim=-1), [0, 0, 1, 2, 2]
    logits, terms = array(parents @ children.T) / 0.08, []
    for row, family in enumerate(families):
        rivals = [other for other in range(5) if other == row or families[other] != family]
        terms += [logsumexp(side[row, rivals]) - side[row, row] for side in (logits, logits.T)]
    assert float(ContrastiveLoss()(parents, children, torch.tensor(families))) == pytest.approx(np.mean(terms), 1e-5)


@pytest.mark.parametrize(("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_fine_tuning_lowers_the_loss_and_leaves_the_method_alone(precision, dtype, kinfacew, triples, tmp_path):
    method, recorder = small(epochs=8), Recorder()
    model = kinverify.fit(method, triples, trainer={"callbacks": [recorder], "precision": precision})
    assert np.mean(recorder.losses[-8:]) < 0.9 * np.mean(recorder.losses[:8])
    assert dtype in recorder.types
    assert torch.equal(method.backbone.network.stem.weight.cpu(), small().backbone.network.stem.weight)
    assert not torch.equal(method.backbone.network.stem.weight, model.scorer.backbone.network.stem.weight)
    assert kinverify.evaluation.measure_model(model, kinverify.load_dataset(kinfacew)).auc > 0.65


def test_an_interrupted_run_resumes_exactly_and_only_with_the_same_settings(triples, tmp_path):
    data, on_cpu = kinverify.load_dataset(triples), {"accelerator": "cpu"}

    def fitted(method, recorder):
        return kinverify.fit(method, data, trainer=on_cpu | {"callbacks": [recorder]}, resume=tmp_path).predict(data)

    expected, resumed, other = kinverify.fit(small(), data, trainer=on_cpu).predict(data), Recorder(), Recorder()
    with pytest.raises(MemoryError):
        fitted(small(), Recorder(interrupt_at=10))
    assert fitted(small(), resumed).equals(expected)
    assert fitted(small(), Recorder()).equals(expected)
    fitted(small(loss=PullTogether()), other)
    assert (len(resumed.losses), len(other.losses)) == (8, 16)


def test_a_test_folds_labels_do_not_reach_the_network(triples):
    data = kinverify.load_dataset(triples)
    before, tested = kinverify.evaluate(small(epochs=1), data, trainer={"accelerator": "cpu"}), data.table["fold"] == 2
    data.table.loc[tested, "label"] = 1 - data.table["label"]
    after = kinverify.evaluate(small(epochs=1), data, trainer={"accelerator": "cpu"})
    assert before.scores[tested][["score", "decision"]].equals(after.scores[tested][["score", "decision"]])


def test_the_preset_trains_with_a_users_loss_and_its_checkpoint_scores(cli, kinfacew, tmp_path):
    data = "--data.root", kinfacew, "--data.relation", "FS"
    settings = "--config", "finetune", "--model.backbone.size", 28, "--model.epochs", 1
    assert cli("fit", *settings, "--model.loss", "own_parts.PullTogether", *data, "--out", tmp_path / "fit")[0] == 0
    assert {path.name for path in (tmp_path / "fit").glob("[!.]*")} == {"config.yaml", "model.ckpt"}
    again = "--config", tmp_path / "fit/config.yaml", "--ckpt_path", tmp_path / "fit/model.ckpt"
    assert cli("test", *again, "--out", tmp_path / "test")[0] == 0
    assert json.loads((tmp_path / "test/results.json").read_text())["auc"] > 0.8


class RankSigner(Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_train_end(self, trainer, module):
        torch.save(module.model.backbone.network.stem.weight, self.folder / f"{trainer.global_rank}.pt")


def test_two_processes_under_ddp_train_what_one_does(triples, tmp_path):
    data, alone = kinverify.load_dataset(triples), {"accelerator": "cpu", "precision": "32-true"}
    spread = alone | {"devices": 2, "strategy": "ddp", "callbacks": [RankSigner(tmp_path)]}
    one, two = (kinverify.fit(small(), data, trainer=trainer) for trainer in (alone, spread))
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    moved = (first - small().backbone.network.stem.weight).norm()
    assert torch.equal(first, second)
    assert (first - one.scorer.backbone.network.stem.weight).norm() < 0.02 * moved
    assert two.training["unconverged"] == []
    two.save(tmp_path / "model.ckpt")
    two = kinverify.load(tmp_path / "model.ckpt", classes=[SmallNetwork()], trainer=spread)
    np.testing.assert_allclose(two.predict(data)["score"], one.predict(data)["score"], atol=0.01)
