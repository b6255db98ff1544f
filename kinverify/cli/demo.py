"""`kinverify demo`."""

from collections.abc import Sequence
from pathlib import Path

from kinverify.cli.commands import run
from kinverify.cli.plain import PlainParser
from kinverify.data import generate
from kinverify.files import staging_path
from kinverify.outputs import RESULT_FILES, OutputDirectory

FAMILIES = 100


def demo(description: str, args: Sequence[str]) -> None:
    parser = PlainParser("demo", f"{description} Other options go to evaluate.")
    parser.add_argument("--out", type=Path, default=Path("runs/demo"), help="the run's folder (default: %(default)s)")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished run")
    options, others = parser.parse_known_args(args)
    out = options.out.expanduser()
    OutputDirectory(out, "run", options.overwrite).check_files(dict.fromkeys(RESULT_FILES))
    families = out / "generated-families"
    if not families.exists():
        generate(staging_path(out), FAMILIES, heritability=0.6, shared_lighting=0.5).rename(families)
    given = f"--data.root={families}", f"--out={out}", f"--overwrite={options.overwrite}"
    run("evaluate", description, [*given, *others])
