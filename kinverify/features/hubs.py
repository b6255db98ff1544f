"""Pretrained weights, from a file or a model hub."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from kinverify.errors import InputError, require
from kinverify.progress import say
from kinverify.text import typed_path

OFFLINE_ALTERNATIVE = "name a local file in the backbone's settings, or use --config fusion, which downloads nothing"
# A later push to these repositories must not change the scores of a preset or of a documented example.
PINNED_REVISIONS = {
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "opencv/face_recognition_sface": "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
    "fal/AuraFace-v1": "af6d057c9b0ec4071d4c49c80e3539258798b609",
}
REMEDY_BY_STATUS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "check the name, and run `hf auth login` for a private or gated repository",
    HTTPStatus.FORBIDDEN: "request access, or check the token and any proxy",
    HTTPStatus.NOT_FOUND: "check the repository, the file name and the revision",
}


def local_file(name: str) -> Path:
    path = typed_path(name)
    require(path.is_file(), f"the backbone's file {path} does not exist")
    return path


def hub_file(repository: str, name: str) -> Path:
    """Return a file of a Hugging Face repository. A file in the hub's cache needs no connection.

    Args:
        repository: `owner/name`, or `owner/name@revision` to override `PINNED_REVISIONS` and the main branch.
        name: The file's path in the repository.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, requested_revision = repository.partition("@")
    revision = requested_revision or PINNED_REVISIONS.get(repository)
    with report_download_errors(f"{name} of {repository}"):
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(cached)
        say(f"Downloading the backbone {repository} from Hugging Face, once. No image leaves this machine.")
        return Path(hf_hub_download(repository, name, revision=revision))


@contextmanager
def report_download_errors(description: str) -> Iterator[None]:
    """Convert any failure of a download into an `InputError` that names its root cause."""
    try:
        yield
    except Exception as error:  # the hubs' errors share no base class
        cause = _describe_download_error(error)
        raise InputError(f"{description} could not be downloaded: {cause}; or {OFFLINE_ALTERNATIVE}") from error


def _describe_download_error(error: BaseException) -> str:
    """huggingface_hub wraps a 403 or a 500 in an error about the connection, so the innermost cause decides."""
    response = getattr(error, "response", None)
    if isinstance(status := getattr(response, "status_code", None) or getattr(error, "status", None), int):
        return f"the server answered HTTP {status}; {REMEDY_BY_STATUS.get(status, 'try again later')}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
        return f"the download cache is not writable ({error}); free disk space, or set HF_HOME or TORCH_HOME"
    if error.__cause__:
        return _describe_download_error(error.__cause__)
    detail = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    is_network_error = isinstance(error, OSError) or type(error).__module__.startswith("http")
    return f"{detail}; check the connection" if is_network_error else detail
