"""What can be known of the CUDA path without a GPU."""

import numpy as np
import pytest
import torch
from own_parts import SmallNetwork
from pretend_gpu import GPU, pretend_gpu
from skimage.data import astronaut

import kinverify
from kinverify import InputError, ops
from kinverify.devices import choose_device, choose_devices
from kinverify.features import HOG, LabFilters, ModuleBackbone
from kinverify.methods import FineTuned, Fusion
from kinverify.methods.base import with_settings
from kinverify.methods.parts import from_plain
from kinverify.ops import hardware
from kinverify.presets import read_config, self_contained
from kinverify.training import LassoSolver, MixtureSolver, Stages, TraceNormSolver, descent, lasso

ON_CPU = {"accelerator": "cpu"}
TOLERANCE = 0.1  # of the scores' standard deviation, as on a real GPU
# These would take long with a GPU's large chunks, and run the same code with less.
SMALLER = {"components": 8, "stride": 8, "updates": 20}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return kinverify.load_dataset(kinverify.data.generate(tmp_path_factory.mktemp("gpu"), 20, layout="table"))


def assert_agrees(method, data, tmp_path, **trainer):
    expected = kinverify.fit(method, data, trainer=ON_CPU | trainer).predict(data)["score"]
    with pretend_gpu():
        kinverify.fit(method, data, trainer=trainer).save(tmp_path / "model.ckpt")
        model = kinverify.load(tmp_path / "model.ckpt", classes=list(method.modules()))
        assert {tensor.device for tensor in model.scorer.state_dict().values()} == {GPU}
        scores, _ = model.predict(data)["score"], model.weighted_patches()
    assert (scores - expected).abs().max() <= TOLERANCE * expected.std() + 1e-5


def test_the_pretend_gpu_refuses_what_cuda_refuses():
    with pretend_gpu() as gpu:
        there, here = torch.ones(3, device=GPU), torch.ones(3)
        for wrong in (lambda: there + here, lambda: here[there.long()], there.numpy, lambda: np.asarray(there[1:])):
            with pytest.raises((RuntimeError, TypeError)):
                wrong()
        assert (there[here.long()] * here.to(there) * here.sum()).cpu().numpy().tolist() == [3, 3, 3]
        assert gpu.waits == {"cpu": 1}


def test_colour_filters_escape_tf32_and_leave_it_on_for_other_code():
    faces, filters = 0.7 + 0.01 * torch.rand(2, 3, 64, 64), LabFilters()  # as smooth as skin
    with pretend_gpu():
        described = filters(faces.to(GPU)).cpu()
        rounded = torch.conv2d(torch.full((1, 1, 1, 1), 1 + 2**-12, device=GPU), torch.ones(1, 1, 1, 1, device=GPU))
    np.testing.assert_allclose(described, filters(faces), rtol=1e-3)
    assert rounded.item() == 1


def test_descriptors_never_write_the_global_precision_settings(monkeypatch):
    """Even writing back the value that was read detaches a setting from `torch.backends.fp32_precision`."""
    writes = []
    monkeypatch.setattr(torch._C, "_set_fp32_precision_setter", lambda *arguments: writes.append(arguments))
    with pretend_gpu():
        LabFilters()(torch.rand(1, 3, 64, 64, device=GPU))
    assert writes == []
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    assert writes == [("cuda", "conv", "ieee")]


@pytest.mark.parametrize("preset", self_contained())
def test_a_preset_keeps_every_tensor_on_the_right_device(preset, data, tmp_path):
    model = read_config(preset)["model"]
    method = from_plain(model)
    if "Fisher" in model["class_path"] or hasattr(method, "updates"):
        method = with_settings(method, **{k: v for k, v in SMALLER.items() if hasattr(method, k)})
    if preset == "m-nuaa":  # on 20 families its patch counts tie in inner validation, and rounding would choose
        method = with_settings(method, methods=[with_settings(member, patch_counts=[25]) for member in method.methods])
    assert_agrees(method, data, tmp_path)


@pytest.mark.parametrize("kind", [FineTuned, Fusion])
def test_so_does_a_backbone(kind, data, tmp_path):
    assert_agrees(kind(backbone=ModuleBackbone(SmallNetwork(), 32)), data, tmp_path, precision="32-true")


@pytest.mark.parametrize("preset", ["nrml", "nca", "lmnn", "concat-svm", "sbm-fs", "rsbm-plus"])
def test_so_do_the_paths_for_large_data(preset, data, tmp_path, monkeypatch):
    monkeypatch.setattr("kinverify.ops.neighbourhoods.MOST_NEIGHBOURS", 20)
    monkeypatch.setattr("kinverify.methods.projection.MOST_PCA_FACES", 40)
    monkeypatch.setattr("kinverify.methods.linear.MOST_GRAM_SAMPLES", 20)
    monkeypatch.setattr("kinverify.methods.tri_subject.MOST_AXES", 8)
    monkeypatch.setattr("kinverify.methods.whitened.SOLVED_AT_ONCE", 40 * 120 * 128)
    model = read_config(preset)["model"]
    limit = {"sbm-fs": {"max_samples": 30}, "rsbm-plus": {"max_kin": 15}}.get(preset, {})
    assert_agrees(with_settings(from_plain(model), **limit), data, tmp_path)


def test_so_do_an_evaluation_with_its_controls_and_the_questions(fiw, detector, tmp_path):
    data = kinverify.load_dataset(fiw, triples=True, photo_columns=True, per_row=3)
    method = kinverify.methods.Robust([HOG()])
    expected = kinverify.evaluate(method, data, trainer=ON_CPU)
    with pretend_gpu():
        result, model = kinverify.evaluate(method, data), kinverify.fit(method, data)
        assert model.calibrated
        assert model.verify(parent=astronaut(), child=data.paths[0], detector=detector, explain=True).detector
        assert len(model.search(fiw / "F0001", child=data.paths[-1]).candidates)
    assert result.summary["device"] == "pretend GPU"
    assert result.auc == pytest.approx(expected.auc, abs=0.01)


def test_solvers_wait_for_the_device_only_every_few_iterations():
    with pretend_gpu() as gpu:
        left, right = torch.randn(2, 3, 200, 40, device=GPU)
        labels = (left[0, :, 0] * right[0, :, 0] > 0).float()
        most_waits = {
            TraceNormSolver(left, right, labels, labels[None] * 0 + 1, 0.1, tolerance=0): descent.ITERATIONS // 3,
            LassoSolver(left, labels, 0.1): lasso.ITERATIONS // 25,
            MixtureSolver(left[0], 4): 1,
        }
        for solver, most in most_waits.items():
            gpu.waits.clear()
            solver.step(), solver.threshold()
            assert gpu.waits.total() <= most


@pytest.mark.parametrize(("free", "longest"), [(80 << 30, 1024), (7 << 30, 1024), (3 << 30, 512), (1 << 20, 16)])
def test_chunks_fit_the_free_memory(free, longest):
    with pretend_gpu(free):
        assert {part.stop - part.start for part in ops.chunk_slices(4096, 1 << 20, GPU)} == {longest}


@pytest.mark.parametrize("held_back", [False, True])
def test_both_kinds_of_product_equal_numpys(held_back, monkeypatch):
    monkeypatch.setattr(hardware, "_mkl_is_held_back", lambda: held_back)
    rows, others = torch.rand(2, 601, 9)
    np.testing.assert_allclose(hardware.row_products(rows, others[:5]), rows.numpy() @ others[:5].numpy().T, 1e-4)
    np.testing.assert_allclose(hardware.column_products(rows, others), rows.numpy().T @ others.numpy(), 1e-4)


@pytest.mark.parametrize(
    ("devices", "indices"),
    [(1, [0]), ("auto", [0]), (2, [0, 1]), (-1, [0, 1, 2]), ([2], [2]), ("1,", [1]), ("[2, 0]", [2, 0])],
)
def test_devices_are_read_as_lightning_reads_them(devices, indices, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert choose_devices({"devices": devices}) == [torch.device("cuda", index) for index in indices]


@pytest.mark.parametrize(
    ("trainer", "cause"),
    [
        ({"accelerator": "cuda"}, "finds no GPU"),
        ({"devices": 2}, "one device"),
        ({"devices": 0}, "a count"),
        ({"devices": [0, 0]}, "different GPUs"),
        ({"num_nodes": 2}, "one machine"),
    ],
)
def test_an_impossible_placement_is_named(trainer, cause, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=cause):
        choose_device(trainer)


def test_a_slurm_jobs_other_tasks_are_not_taken_for_a_stages_own(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "workers", "SLURM_PROCID": "3"}.items():
        monkeypatch.setenv(name, value)
    assert Stages().trainer(torch.device("cpu")).is_global_zero
