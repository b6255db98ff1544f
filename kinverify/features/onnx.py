"""Networks in ONNX, the form in which face-recognition networks ship."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinverify.errors import InputError, require
from kinverify.features.backbone import Backbone, Channels, Colour, check_input
from kinverify.features.hubs import hub_file, local_file

INVALID_NETWORK = "the backbone's file is not a whole ONNX network ({}); export or download it again"
PROBED_BATCH_SIZES = 1, 2, 3, 4, 8, 16, 32, 64


def _import_extra(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"an ONNX backbone needs {name}; run `pip install onnx onnxruntime`") from None


def _read_graph(path: Path, find_file: Callable[[str], Path]) -> bytes:
    """Serialize an ONNX model with its external weights inlined. `find_file` resolves their relative locations."""
    onnx = _import_extra("onnx")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        initializers = filter(onnx.external_data_helper.uses_external_data, model.graph.initializer)
        locations = {onnx.external_data_helper.ExternalDataInfo(tensor).location for tensor in initializers}
        require(
            not any(Path(location).is_absolute() or ".." in Path(location).parts for location in locations),
            f"{path} refers to weights outside its directory; export it again",
        )
        # onnx refuses symbolic links, which the hub's cache consists of, so it reads from the resolved files.
        files = {location: find_file(location).resolve() for location in locations}
        for tensor in filter(onnx.external_data_helper.uses_external_data, model.graph.initializer):
            entry = next(entry for entry in tensor.external_data if entry.key == "location")
            directory, entry.value = files[entry.value].parent, files[entry.value].name
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(directory))
        onnx.load_external_data_for_model(model, str(path.parent))  # tensors in node attributes and subgraphs
        return bytes(model.SerializeToString())
    except InputError:
        raise
    except Exception as error:  # the errors of onnx and protobuf share no base class
        raise InputError(INVALID_NETWORK.format(f"{type(error).__name__}: {error}")) from error


@dataclass(frozen=True)
class _Session:
    """An inference session, and the only batch size that its graph computes correctly, if there is one."""

    runtime_session: Any
    fixed_batch_size: int | None

    def run_batch(self, pixels: np.ndarray) -> np.ndarray:
        return self.runtime_session.run(None, {self.runtime_session.get_inputs()[0].name: pixels})[0]


def _probe_batch_size(runtime_session: Any, sample: np.ndarray) -> int | None:
    """Return the batch size that a graph is tied to, or None. Tracing can fix it in a `Reshape` behind a dynamic input.

    Args:
        runtime_session: An onnxruntime session whose input declares a dynamic batch dimension.
        sample: One input, with shape `(1, ...)`.
    """
    working_sizes = []
    for batch_size in PROBED_BATCH_SIZES:
        with suppress(Exception):  # the runtime's errors share no base class
            if len(_Session(runtime_session, None).run_batch(sample.repeat(batch_size, 0))) == batch_size:
                working_sizes.append(batch_size)
        if len(working_sizes) > 1 or (working_sizes and batch_size > working_sizes[0]):
            break
    require(working_sizes, f"the ONNX network gives no output row for each image at batch sizes {PROBED_BATCH_SIZES}")
    return working_sizes[0] if len(working_sizes) == 1 else None


class OnnxNetwork(nn.Module):
    """Holds the serialized model as its state, so that a checkpoint needs neither the file nor the hub."""

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.graph = graph
        self.sessions: dict[tuple[torch.device, torch.Size], _Session] = {}

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(self.graph, np.uint8).copy())

    def set_extra_state(self, state: Tensor) -> None:
        self.graph, self.sessions = state.numpy().tobytes(), {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"sessions": {}}

    def _open_session(self, faces: Tensor) -> _Session:
        """Use the CUDA provider only for `faces` on a GPU, and then on that GPU."""
        runtime = _import_extra("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        providers: list[Any] = ["CPUExecutionProvider"]
        if faces.is_cuda and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": faces.device.index}))
        try:
            session = runtime.InferenceSession(self.graph, options, providers)
        except Exception as error:  # the runtime's errors share no base class
            raise InputError(INVALID_NETWORK.format(type(error).__name__)) from error
        entry, *others = session.get_inputs()
        require(not others and len(entry.shape) == 4, "the ONNX network must take one batch of images and nothing else")
        sample = _convert_input(faces[:1], entry)
        fixed = [length if isinstance(length, int) and length > 0 else None for length in entry.shape]
        require(
            all(length in (None, given) for length, given in zip(fixed[1:], sample.shape[1:], strict=True)),
            f"the ONNX network takes {entry.shape}, not faces of {faces.shape[-1]} pixels; set the backbone's size",
        )
        return _Session(session, fixed[0] or _probe_batch_size(session, sample))

    def forward(self, faces: Tensor) -> Tensor:
        if (key := (faces.device, faces.shape[1:])) not in self.sessions:
            self.sessions[key] = self._open_session(faces)
        session = self.sessions[key]
        pixels = _convert_input(faces, session.runtime_session.get_inputs()[0])
        batch_size = session.fixed_batch_size or len(faces)
        batches = np.arange(len(faces) + -len(faces) % batch_size).reshape(-1, batch_size) % len(faces)
        outputs = [session.run_batch(pixels[indices]) for indices in batches]
        return torch.from_numpy(np.concatenate(outputs)[: len(faces)]).to(faces)


def _convert_input(faces: Tensor, entry: Any) -> np.ndarray:
    """Convert `(B, 3, H, W)` to the layout and dtype of the graph input `entry`."""
    images = faces.permute(0, 2, 3, 1) if entry.shape[3] == 3 else faces
    return images.detach().cpu().numpy().astype(np.float16 if entry.type == "tensor(float16)" else np.float32)


class OnnxBackbone(Backbone):
    """An ONNX network's first output. The defaults are those of ArcFace and its relatives.

    Args:
        file: A local file, or the file's name in `repository`.
        repository: A Hugging Face repository, such as fal/AuraFace-v1, with an optional `@revision`.
        size: The width and height that it takes.
        mean: Subtracted from pixels in [0, 1], in the order of `channels`.
        std: They are then divided by this.
        channels: The order that it takes.
        mirror: The share of a descriptor that comes from the mirrored face.
    """

    def __init__(
        self,
        file: str,
        repository: str | None = None,
        size: int = 112,
        mean: Colour = (0.5, 0.5, 0.5),
        std: Colour = (0.5, 0.5, 0.5),
        channels: Channels = "rgb",
        mirror: float = 0.5,
    ) -> None:
        super().__init__(size, (), (), mirror, low_precision=False)
        check_input(mean, std, channels)
        self.file, self.repository, self.mean, self.std, self.channels = file, repository, mean, std, channels

    @property
    def origin(self) -> str:
        return self.repository or self.file.rpartition("/")[2]

    def normalisation(self) -> tuple[Colour, Colour]:
        return self.mean, self.std

    def build(self, pretrained: bool) -> nn.Module:
        _import_extra("onnxruntime")  # before any download
        if not pretrained:
            return OnnxNetwork(b"")
        find_file = partial(hub_file, self.repository) if self.repository else local_file
        directory = posixpath.dirname(self.file.replace("\\", "/"))
        return OnnxNetwork(_read_graph(find_file(self.file), lambda name: find_file(posixpath.join(directory, name))))
