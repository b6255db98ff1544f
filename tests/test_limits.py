"""Input past a limit, and extras that are not installed."""

import json
import re
import shlex
import struct
import subprocess
import sys
import tomllib
import zlib

import pytest
import torch
from manual import ROOT
from packaging.requirements import Requirement
from PIL import Image

import kinverify
from kinverify import InputError
from kinverify.features import OnnxBackbone
from kinverify.photos.viola_jones import ViolaJones

# Once the libraries are loaded, the commands may take 200 MB more. Reading any of the inputs takes far more.
UNDER_A_CAP = """
import json, resource, sys
from pathlib import Path
import kinverify.cli.commands, kinverify.cli.lightning, kinverify.evaluation.protocols, kinverify.reports.comparisons
from kinverify.cli.main import main

cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(json.dumps([main(command.split()) for command in sys.argv[1:]]))
"""


def png_that_claims(side, path):
    Image.new("RGB", (8, 8)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(triples, tmp_path):
    for name, header, row in (
        ("long.csv", b"parent,child,label,score\n", b"a.jpg,b.jpg,1,0\n"),
        ("mac.csv", b"parent,child\r", b"a.jpg,b.jpg\r"),
        ("list.txt", b"", b"a.jpg b.jpg fs\n"),
    ):
        (tmp_path / name).write_bytes(header + row * 5_000_001)
    with (tmp_path / "archive.zip").open("wb") as file:
        file.truncate(4 << 30)
    png_that_claims(15_812, tmp_path / "huge.png")
    (tmp_path / "faces").symlink_to(triples.parent / "faces")
    (tmp_path / "huge.csv").write_text(triples.read_text().replace("faces/60-F.jpg", "huge.png"))
    evaluate = "evaluate --config sbm --trainer.accelerator cpu --out run"
    causes = {
        **{f"{evaluate} --data.root {name}": "5,000,000 rows" for name in ("long.csv", "mac.csv", "list.txt")},
        "compare long.csv": "5,000,000 rows",
        f"{evaluate} --data.root archive.zip": "no header",
        f"{evaluate} --config archive.zip": "limit of 1 MB",
        f"{evaluate} --data.root huge.csv": "250 megapixels",
        f"{evaluate} --data.root huge.csv --data.cropped true": "250 megapixels",
    }
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *causes], cwd=tmp_path, capture_output=True, text=True)
    for cause, line in zip(causes.values(), done.stderr.splitlines(), strict=True):
        assert cause in line
    assert json.loads(done.stdout) == [2] * len(causes)


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("onnxruntime", "onnx", lambda _: OnnxBackbone("network.onnx")(torch.zeros(1, 3, 64, 64))),
        ("cv2", "opencv", lambda _: ViolaJones()),
        ("pillow_heif", "heic", lambda file: kinverify.data.read_faces([file])),
        ("distributed", "cluster", lambda file: kinverify.evaluate("sbm", file, scheduler="tcp://127.0.0.1:1")),
    ],
)
def test_a_missing_extra_names_its_install_command(module, extra, use, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "phone.heic").write_bytes(b"what Pillow alone cannot read")
    with pytest.raises(InputError, match="pip install") as raised:
        use(tmp_path / "phone.heic")
    arguments = shlex.split(re.search("`pip install (.+?)`", str(raised.value))[1])
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    assert {Requirement(text).name for text in arguments} == {Requirement(text).name for text in declared}
