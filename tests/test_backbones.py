import errno
import re
import shutil
import sqlite3
from pathlib import Path
from urllib.error import HTTPError

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
import torchvision
from onnx import helper, numpy_helper
from own_parts import SmallNetwork
from PIL import Image
from pretend_gpu import GPU, pretend_gpu

import kinverify
from kinverify import InputError
from kinverify.features import DINOv2, ModuleBackbone, OnnxBackbone, TimmBackbone, TorchvisionBackbone
from kinverify.methods import SILD, DescribedFaces, Fusion, cache
from kinverify.methods.configured import as_method

CPU = torch.device("cpu")
imagenet = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
EXACT = {"mirror": 0, "low_precision": False}


def write_onnx(path, batch="N", size=32, channels_last=False):
    """One convolution, flattened. Returns its weights."""
    weights = torch.randn(4, 3, size // 4, size // 4)
    shape = [batch, size, size, 3] if channels_last else [batch, 3, size, size]
    nodes = [
        helper.make_node("Transpose", ["data"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "weights"], ["maps"], strides=[size // 4] * 2),
        helper.make_node("Flatten", ["maps"], ["embedding"]),
    ]
    ends = [[helper.make_tensor_value_info(*end)] for end in (("data", 1, shape), ("embedding", 1, [batch, 64]))]
    graph = helper.make_graph(nodes, "small", *ends, [numpy_helper.from_array(weights.numpy(), "weights")])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return weights


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError

    def go_offline():
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)

    return go_offline


@torch.no_grad()
def test_dinov2s_tokens_are_timms(device):
    faces = torch.rand(2, 3, 98, 98, device=device)
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=98).to(device).eval()
    expected = network.forward_features(imagenet(faces))
    _, patches, *_, summary = DINOv2(size=98, **EXACT).to(device).eval().views(faces)
    torch.testing.assert_close(torch.cat([summary, patches], 1), expected, atol=1e-3, rtol=0)
    quick = DINOv2(size=98, mirror=0).to(device).eval().views(faces)[-1]
    assert torch.cosine_similarity(quick, summary, dim=-1).min() > 0.999


@torch.no_grad()
def test_torchvision_and_timm_take_a_local_file_of_weights(tmp_path):
    network, faces = torchvision.models.resnet18().eval(), torch.rand(2, 3, 64, 64)
    torch.save(network.state_dict(), tmp_path / "resnet.pth")
    network.fc = torch.nn.Identity()
    for kind in (TorchvisionBackbone, TimmBackbone):
        backbone = kind("resnet18", 64, file=str(tmp_path / "resnet.pth"), **EXACT).eval()
        torch.testing.assert_close(backbone(faces)[:, 0], network(imagenet(faces)), atol=1e-4, rtol=0)


@torch.no_grad()
def test_any_module_gets_its_own_order_and_normalisation_and_the_mirror():
    network, faces = SmallNetwork(), torch.rand(3, 3, 56, 56)
    backbone = ModuleBackbone(network, 56, (0.1, 0.2, 0.3), (0.5,) * 3, "bgr", ["stem"], ["stem"], mirror=0.25)
    inputs = (faces[:, [2, 1, 0]] - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 0.5
    maps = 0.75 * network.stem(inputs) + 0.25 * network.stem(inputs.flip(3))
    grid, summary = backbone.views(faces)
    torch.testing.assert_close(grid[:, 7 + 2], maps[:, :, 2:4, 4:6].mean((2, 3)))
    torch.testing.assert_close(summary[:, 0], maps.mean((2, 3)))


@pytest.mark.parametrize(("batch", "channels_last"), [("N", False), (1, False), (4, True)])
def test_an_onnx_network_gives_torchs_values(batch, channels_last, tmp_path, device):
    weights, faces = write_onnx(tmp_path / "face.onnx", batch, 32, channels_last), torch.rand(5, 3, 32, 32)
    backbone = OnnxBackbone(str(tmp_path / "face.onnx"), size=32, mirror=0).to(device)
    expected = torch.conv2d(2 * faces - 1, weights, stride=8).flatten(1)
    torch.testing.assert_close(backbone(faces.to(device))[:, 0].cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("preset", "scale", "shift"), [("fusion-sface", 255, 0), ("fusion-auraface", 2, -1)])
def test_the_face_presets_say_what_they_download_and_feed_it_its_range(
    preset, scale, shift, tmp_path, monkeypatch, capsys, offline
):
    weights, faces = write_onnx(tmp_path / "face.onnx", 1, 112), torch.rand(2, 3, 112, 112)
    offline()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: tmp_path / "face.onnx")
    expected = torch.conv2d(scale * faces + shift, weights, stride=28).flatten(1)
    torch.testing.assert_close(as_method(preset).backbone.read(faces)[0][:, 0], expected, atol=1e-3 * scale, rtol=0)
    assert "Downloading the backbone" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["onnx", "timm", "torchvision"])
def test_a_checkpoint_needs_neither_the_file_nor_the_hub(kind, triples, tmp_path, offline):
    write_onnx(tmp_path / "face.onnx")
    backbone = {
        "onnx": OnnxBackbone(str(tmp_path / "face.onnx"), size=32),
        "timm": TimmBackbone("test_vit", 32, pretrained=False),
        "torchvision": TorchvisionBackbone("squeezenet1_1", 48, ["features.3"], pretrained=False),
    }[kind]
    data = kinverify.load_dataset(triples)
    model = kinverify.fit(Fusion([], backbone), data)
    model.save(tmp_path / "model.ckpt")
    (tmp_path / "face.onnx").unlink()
    offline()
    faces = dict(zip(data.roles, (data.paths[face] for face in data.members[0]), strict=True))
    score = kinverify.load(tmp_path / "model.ckpt").verify(**faces).score
    assert score == pytest.approx(model.predict(data)["score"][0], abs=0.02)
    torch.save(torch.load(tmp_path / "model.ckpt") | {"method_state": {}}, tmp_path / "hollow.ckpt")
    with pytest.raises(InputError, match="does not match its method"):
        kinverify.load(tmp_path / "hollow.ckpt")


def test_a_users_network_loads_when_named_again(cli, triples, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "model: {class_path: kinverify.methods.Fusion, init_args: {views: [], backbone: {"
        "class_path: kinverify.features.ModuleBackbone, init_args: {size: 32, "
        "network: {class_path: own_parts.SmallNetwork, init_args: {width: 5}}}}}}"
    )
    assert cli("fit", "--config", tmp_path / "own.yaml", "--data.root", triples, "--out", tmp_path / "fit")[0] == 0
    predict = "predict", "--ckpt_path", tmp_path / "fit/model.ckpt", "--data.root", triples, "--out", tmp_path / "out"
    assert "own_parts.SmallNetwork" in cli(*predict)[2]
    assert cli(*predict, "--config", tmp_path / "fit/config.yaml")[::2] == (0, "")
    loaded = kinverify.load(tmp_path / "fit/model.ckpt", classes=[SmallNetwork(5)])
    scores = loaded.predict(kinverify.load_dataset(triples, questions=True))["score"]
    np.testing.assert_allclose(scores, pd.read_csv(tmp_path / "out/scores.csv")["score"])


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (lambda: DINOv2(), "could not be downloaded.*--config fusion"),
        (lambda: DINOv2(file="absent.safetensors"), "does not exist"),
        (lambda: DINOv2(file=__file__), "check the size and the file"),
        (lambda: TimmBackbone("resnet81"), "did you mean resnet"),
        (lambda: TimmBackbone("hf-hub:anyone/anything"), "timm has no network"),
        (lambda: TorchvisionBackbone("resnet18", file=__file__), "holds no state_dict"),
        (lambda: OnnxBackbone(__file__), "not a whole ONNX network"),
        (lambda: ModuleBackbone(SmallNetwork(), layers=["stme"]), "did you mean stem"),
        (lambda: ModuleBackbone(SmallNetwork(), size=2), "cannot take colour faces of 2 pixels"),
        (lambda: ModuleBackbone(SmallNetwork(), mean=(127.5,) * 3), "divide"),
    ],
)
def test_a_mistake_in_a_backbone_is_named(backbone, cause, offline):
    offline()
    with pytest.raises(InputError, match=cause):
        backbone().identity()


def test_onnx_external_weights_load_from_a_directory_and_from_the_hub_cache(tmp_path, monkeypatch, offline):
    weights, faces = write_onnx(tmp_path / "whole.onnx"), torch.rand(3, 3, 32, 32)
    (tmp_path / "export").mkdir()
    onnx.save(
        onnx.load(tmp_path / "whole.onnx"), tmp_path / "export/net.onnx", save_as_external_data=True, location="w"
    )

    def download_as_symlink(repository, name, revision):
        (tmp_path / "snapshot/onnx").mkdir(parents=True, exist_ok=True)
        blob = shutil.copy(tmp_path / "export" / Path(name).name, tmp_path / f"blob-{len(name)}")
        (tmp_path / "snapshot" / name).symlink_to(blob)
        return tmp_path / "snapshot" / name

    offline()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_as_symlink)
    expected = torch.conv2d(2 * faces - 1, weights, stride=8).flatten(1)
    for source in ((str(tmp_path / "export/net.onnx"),), ("onnx/net.onnx", "owner/name")):
        torch.testing.assert_close(OnnxBackbone(*source, size=32, mirror=0)(faces)[:, 0], expected, atol=1e-3, rtol=0)
    (tmp_path / "export/w").unlink()
    with pytest.raises(InputError, match="export/w does not exist"):
        OnnxBackbone(str(tmp_path / "export/net.onnx")).prepare()


@pytest.mark.parametrize("traced_shape", [(1, -1), (1, 64), (2, -1), (8, 64)])
def test_onnx_graph_with_a_hidden_fixed_batch_size_gives_torchs_values(traced_shape, tmp_path):
    weights, faces = write_onnx(tmp_path / "face.onnx"), torch.rand(5, 3, 32, 32)
    model = onnx.load(tmp_path / "face.onnx")
    model.graph.node[-1].CopyFrom(helper.make_node("Reshape", ["maps", "shape"], ["embedding"]))
    model.graph.initializer.append(numpy_helper.from_array(np.array(traced_shape), "shape"))
    onnx.save(model, tmp_path / "face.onnx")
    expected = torch.conv2d(2 * faces - 1, weights, stride=8).flatten(1)
    features = OnnxBackbone(str(tmp_path / "face.onnx"), size=32, mirror=0)(faces)[:, 0]
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)


def test_onnx_provider_follows_the_device(tmp_path, monkeypatch):
    write_onnx(tmp_path / "face.onnx")
    requested_providers, create_session = [], onnxruntime.InferenceSession

    def record_providers(graph, options, providers):
        requested_providers.append(providers[0])
        return create_session(graph, options, providers[-1:])

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime, "InferenceSession", record_providers)
    backbone = OnnxBackbone(str(tmp_path / "face.onnx"), size=32)
    with pretend_gpu():
        for device in (CPU, GPU):
            backbone(torch.rand(1, 3, 32, 32, device=device))
    assert requested_providers == ["CPUExecutionProvider", ("CUDAExecutionProvider", {"device_id": 0})]


@torch.no_grad()
def test_torchvision_loads_densenets_published_key_names(tmp_path, monkeypatch):
    network, faces = torchvision.models.densenet121().eval(), torch.rand(1, 3, 64, 64)
    published = {
        re.sub(r"(layer\d+\.(?:norm|conv))", r"\1.", key): tensor
        for key, tensor in network.state_dict().items()
        if "num_batches_tracked" not in key
    }
    weights_path = tmp_path / "checkpoints" / Path(torchvision.models.DenseNet121_Weights.DEFAULT.url).name
    weights_path.parent.mkdir()
    torch.save(published, weights_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub").symlink_to(tmp_path)
    network.classifier = torch.nn.Identity()
    for source in ({}, {"file": str(weights_path)}):
        backbone = TorchvisionBackbone("densenet121", 64, **source, **EXACT).eval()
        torch.testing.assert_close(backbone(faces)[:, 0], network(imagenet(faces)), atol=1e-4, rtol=0)


@torch.no_grad()
def test_torchvision_uses_the_weights_own_transform_and_a_checkpoint_keeps_its_own(monkeypatch):
    monkeypatch.setattr(torchvision.models, "get_model", lambda _: SmallNetwork())
    assert TorchvisionBackbone("efficientnet_v2_l").size == 480
    fitted, loaded = (TorchvisionBackbone("efficientnet_v2_l", 32, pretrained=False, **EXACT) for _ in range(2))
    faces = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(fitted(faces)[:, 0], fitted.network(2 * faces - 1))
    loaded.load_state_dict({key: value for key, value in fitted.state_dict().items() if "statistics" not in key})
    torch.testing.assert_close(loaded(faces)[:, 0], fitted.network(imagenet(faces)))


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (HTTPError("url", 403, "Forbidden", {}, None), "HTTP 403; request access"),
        (HTTPError("url", 503, "Unavailable", {}, None), "HTTP 503; try again"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device"),
        (ConnectionRefusedError(), "check the connection"),
    ],
)
def test_failed_download_names_its_root_cause(cause, expected, monkeypatch, offline):
    def fail_download(repository, name, revision):
        assert re.fullmatch("[0-9a-f]{40}", revision)
        raise huggingface_hub.errors.LocalEntryNotFoundError("Please check your connection") from cause

    offline()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    for preset in ("fusion-deep", "fusion-large", "fusion-sface", "fusion-auraface"):
        with pytest.raises(InputError, match=expected) as raised:
            as_method(preset).backbone.prepare()
        assert ("connection" in str(raised.value)) == isinstance(cause, ConnectionError)


class TestCache:
    @pytest.fixture(autouse=True)
    def _setup(self, tmp_path, monkeypatch):
        monkeypatch.setenv("KINVERIFY_CACHE", str(tmp_path / "cache"))
        self.file, self.network = tmp_path / "cache/descriptors.sqlite", SmallNetwork()
        self.paths = [tmp_path / f"{number}.png" for number in range(12)]
        for path, pixels in zip(self.paths, torch.randint(256, (12, 96, 96, 3), dtype=torch.uint8), strict=True):
            Image.fromarray(pixels.numpy()).save(path)

    def described(self, **settings):
        """How many faces the network saw, once the descriptors have been checked against a direct call."""
        backbone, counts = ModuleBackbone(self.network, 96, **{"mirror": 0} | settings), []
        assert backbone.shapes
        with self.network.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0]))):
            descriptors = DescribedFaces.read(self.paths, SILD(backbone), CPU).descriptors
        whole = (
            torch.stack([torchvision.transforms.functional.pil_to_tensor(Image.open(path)) for path in self.paths])
            / 255
        )
        torch.testing.assert_close(descriptors, backbone(whole).detach())
        return sum(counts) - 1  # the fixed image of its identity

    def test_is_keyed_by_content_settings_and_weights(self):
        assert [self.described(), self.described()] == [12, 0]
        self.paths[0] = shutil.move(self.paths[0], self.paths[0].with_name("moved.png"))
        Image.open(self.paths[1]).rotate(90).save(self.paths[1])
        assert self.described() == 1
        assert self.described(channels="bgr") == 12
        self.network.stem.bias.data += 1
        assert self.described() == 12
        self.network.body[0] = torch.nn.Tanh()
        assert self.described() == 12

    def test_damage_costs_only_time(self):
        self.described()
        with sqlite3.connect(self.file) as database:
            database.execute("UPDATE descriptors SET value = zeroblob(length(value)) WHERE rowid = 3")
        assert self.described() == 1
        self.file.write_bytes(b"damaged" * 1000)
        with pytest.warns(UserWarning, match="cannot be used"):
            assert self.described() == 12

    def test_can_be_turned_off_and_keeps_to_its_limit(self, monkeypatch):
        monkeypatch.setenv("KINVERIFY_CACHE", "off")
        DescribedFaces.read(self.paths, SILD(ModuleBackbone(self.network, 96)), CPU)
        assert not self.file.parent.exists()
        monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
        store, keys = cache.DescriptorCache(self.file), [bytes([number]) for number in range(200)]
        for key in keys:
            store.put({key: key * 20_000})
        assert store.get([keys[0], keys[-1]]) == [None, keys[-1] * 20_000]
        assert self.file.stat().st_size < 1.2 * cache.MOST_BYTES
