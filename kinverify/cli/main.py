"""The `kinverify` command. It loads torch and Lightning only for the subcommands that need them."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Sequence

from kinverify import __version__
from kinverify.errors import InputError, require, suggestion

COMMANDS = {
    "demo": "Draw families, evaluate a method on them, and write a report.",
    "evaluate": "Cross-validate a method, or train it on one data set and test it on another.",
    "sweep": "Evaluate a method whose settings are chosen from a grid by inner validation.",
    "fit": "Fit one model on all of a data set, and write model.ckpt.",
    "validate": "Measure a fitted model on labelled validation data.",
    "test": "Measure a fitted model on labelled test data.",
    "predict": "Score the rows of a table with a fitted model.",
    "verify": "Say how much a child resembles a parent or a couple, from photographs.",
    "search": "Rank every face in a folder for a parent, a couple or a child.",
    "align": "Cut the faces out of a folder of photographs, and list them in a table to fill in.",
    "export": "Write a data set's samples, folds and negatives as a table.",
    "compare": "Compare runs, or anyone's scores, on the same samples.",
    "reproduce": "Run one of the papers' experiments, or your own, and write its tables and plots.",
    "list": "Show the presets and the experiments.",
}


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            _dispatch(args)
    except InputError as error:
        _say("error", error)
        return 2
    except OSError as error:
        _say("error", f"{error}; check the path, its permissions and the free space")
        return 2
    except UnicodeEncodeError as error:
        _say("error", f"this locale cannot spell {error.object!r}; set PYTHONUTF8=1")
        return 2
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        _say("error", "out of memory; use fewer samples or a smaller descriptor, or if on a GPU try the CPU")
        return 2
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    return 0


def _spare_the_collector() -> None:
    """The libraries make very many objects that never become garbage, and it would walk them again and again."""
    gc.set_threshold(100_000, 10, 10)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Triton's bindings report each object that is not collected at exit as a leak, on standard error."""
    if "triton" not in sys.modules:
        gc.freeze()


def _say(kind: str, message: object) -> None:
    print(f"kinverify: {kind}: {' '.join(map(str.strip, str(message).splitlines()))}", file=sys.stderr)


def _dispatch(args: list[str]) -> None:
    command = args[0] if args else "--help"
    if command in ("-h", "--help"):
        print("usage: kinverify COMMAND [--help] [options]\n\nKinship verification from faces.\n")
        _print_columns(COMMANDS)
    elif command == "--version":
        print(f"kinverify {__version__}")
    elif command == "list":
        from kinverify.presets import experiments, presets, summary

        print("Presets, for --config:")
        _print_columns({name: summary(path) for name, path in presets().items()})
        print("\nExperiments, for reproduce:")
        _print_columns({name: summary(path) for name, path in experiments().items()})
    elif command == "demo":
        from kinverify.cli.demo import demo

        demo(COMMANDS[command], args[1:])
    elif command in ("compare", "reproduce"):
        from kinverify.cli import studies

        getattr(studies, command)(COMMANDS[command], args[1:])
    elif command in ("verify", "search", "align"):
        from kinverify.cli import photographs

        getattr(photographs, command)(COMMANDS[command], args[1:])
    else:
        require(command in COMMANDS, f"no command {command!r}{suggestion(command, COMMANDS)}; see `kinverify --help`")
        from kinverify.cli.commands import run

        run(command, COMMANDS[command], args[1:])


def _print_columns(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, description in rows.items():
        print(f"  {name:{width}}  {description}")
