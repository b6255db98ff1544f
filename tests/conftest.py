import pytest
import torch
from hypothesis import settings

import kinverify
from kinverify.cli.main import main
from kinverify.data import generate
from kinverify.photos.finder import FaceFinder, NoDetector

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINVERIFY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def fiw(tmp_path_factory):
    """30 families of six, each member in both of the family's photographs."""
    return generate(tmp_path_factory.mktemp("fiw"), 30, layout="fiw", heritability=0.95, shared_lighting=1, seed=3)


@pytest.fixture(scope="session")
def triples(tmp_path_factory):
    """A table of 60 generated families, kin only."""
    return generate(tmp_path_factory.mktemp("triples"), 60, layout="table", heritability=0.95)


@pytest.fixture(scope="session")
def tskinface(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("tskinface"), 32, heritability=0.95, shared_lighting=0.9, seed=1)


@pytest.fixture(scope="session")
def kinfacew(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("kinfacew"), 25, layout="kinfacew", heritability=0.95, seed=2)


@pytest.fixture(scope="session")
def checkpoint(triples, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.ckpt"
    kinverify.fit("rsbm-plus", triples).save(path)
    return path


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its status, output and error output."""

    def run(*args):
        status = main([str(arg) for arg in args])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session", params=["yunet", "viola-jones"])
def detector(request):
    try:
        FaceFinder(request.param).load(torch.device("cpu"))
    except NoDetector:
        pytest.skip("YuNet's weights cannot be had; put yunet_final.pth in torch's hub cache")
    return request.param


@pytest.fixture(scope="session")
def model(checkpoint):
    return kinverify.load(checkpoint)
