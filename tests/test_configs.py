import re

import pytest
from own_parts import Cosine

import kinverify
from kinverify import InputError
from kinverify.cli.lightning import parse_with_lightning
from kinverify.methods.configured import as_method

MODEL = "model:\n  class_path: kinverify.methods.TriSubject\n"
SETTINGS = MODEL + "  init_args:\n"
CLEAN = SETTINGS + "    blockwise: false\n    trace_weight: 0.5\ndata:\n  root: Fotos/Müller.csv\n"
DOUBLING = "a{1}: &a{1} {{<<: [*a{0}, *a{0}]}}"


class Loose(Cosine):
    def __init__(self, scale: float = None, options: dict | None = None):  # noqa: RUF013
        super().__init__()
        self.scale, self.options = scale, options


def parsed(path):
    return parse_with_lightning("fit", "", ["--config", str(path), "--out", "run"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.replace("  ", "\t").encode(),
        CLEAN.replace(": ", ":\t").encode(),
        CLEAN.replace(" ", "\xa0").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("false", "No").replace("0.5", "5e-1").encode(),
        f"# Our study\n---\n{CLEAN}trainer:\n".encode(),
    ],
    ids=["mark", "utf-16", "cp1252", "crlf", "tabs", "tab", "pasted", "backslash", "words", "title"],
)
def test_a_config_as_people_save_it_reads_as_the_clean_one(content, tmp_path):
    (tmp_path / "config.yaml").write_bytes(content)
    request = parsed(tmp_path / "config.yaml")
    assert request.data.root == "Fotos/Müller.csv"
    for method in (request.method, as_method(tmp_path / "config.yaml")):
        assert (method.blockwise, method.trace_weight) == (False, 0.5)


def test_a_config_may_reuse_a_section(tmp_path):
    arguments = "{options: {first: &shared {depth: 2}, second: {<<: *shared, width: 3}}}"
    (tmp_path / "config.yaml").write_text(f"model: {{class_path: {__name__}.Loose, init_args: {arguments}}}")
    assert as_method(tmp_path / "config.yaml").options == {"first": {"depth": 2}, "second": {"depth": 2, "width": 3}}


def test_a_users_loosely_typed_arguments_may_be_null(tmp_path):
    arguments = "{scale: null, options: {class_name: a, init_args: {b: null}}}"
    (tmp_path / "config.yaml").write_text(f"model: {{class_path: {__name__}.Loose, init_args: {arguments}}}")
    for method in (parsed(tmp_path / "config.yaml").method, as_method(tmp_path / "config.yaml")):
        assert (method.scale, method.options) == (None, {"class_name": "a", "init_args": {"b": None}})


@pytest.mark.parametrize("read", [parsed, as_method])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SETTINGS + "    Runds: 3", "'Runds' is not accepted (did you mean rounds?)"),
        (MODEL + "  init_arg: {rounds: 3}", "did you mean init_args?"),
        (MODEL + "  rounds: 3", "'rounds'; settings go under init_args"),
        (MODEL.replace("class_path", "classpath"), "did you mean class_path?"),
        (MODEL.replace("model", "MODLE"), "did you mean model?"),
        (MODEL.replace("Subject", "Subjet"), "did you mean TriSubject?"),
        (
            SETTINGS + "    descriptor: {class_path: kinverify.features.HOG, init_args: {cel: 4}}",
            "model: descriptor: Option 'cel' is not accepted (did you mean cell?)",
        ),
        (SETTINGS + "    blockwise:", "model.blockwise is empty"),
        (
            SETTINGS + "    descriptor: {class_path: kinverify.features.LBP, init_args: {uniform: null}}",
            "model.descriptor.uniform is empty",
        ),
        ("model: {class_path: kinverify.methods.Robust, init_args: {mirror: null}}", "model.mirror is empty"),
        (SETTINGS + "    alpha: 0,5", "alpha: Expected type: float. Got value: 0,5"),
        (CLEAN + "data: {seed: 1}", "repeats the key 'data'"),
        (SETTINGS + "    patch_counts: &itself [*itself]", "aliases expand past the limit"),
        (
            MODEL + "a0: &a0 {b: 1}\n" + "\n".join(map(DOUBLING.format, range(40), range(1, 41), strict=False)),
            "aliases expand past",
        ),
        (CLEAN.replace("    trace", "\ttrace"), "'\\t' that cannot start any token on line 5"),
        (MODEL + 'data: {root: "sets\\new.csv"}', "a backslash in double quotes on line 3"),
        (MODEL + 'data: {root: "sets\\table"}', "a backslash in double quotes on line 3"),
    ],
)
def test_a_mistake_is_named_on_the_command_line_and_in_python(read, text, cause, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(cause)):
        read(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data: {min_face: null}", "data.min_face is empty"),
        ("seed_everything: -1", "a whole number from 0"),
        ("trainer: {max_epoch: 3}", "did you mean trainer.max_epochs?"),
        ("seed_everthing: 3", "did you mean seed_everything?"),
    ],
)
def test_a_mistake_outside_the_model_is_named(text, cause, tmp_path):
    (tmp_path / "config.yaml").write_text(MODEL + text)
    with pytest.raises(InputError, match=re.escape(cause)):
        parsed(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("sild-hog", {"trainer": {"max_epoch": 3}}, "did you mean max_epochs"),
        ("sild-hog", {"seed": None}, "seed must be a whole number"),
        (kinverify.methods.SILD, {}, "an instance of Method"),
    ],
)
def test_a_mistake_in_a_call_is_named(method, arguments, cause, triples):
    with pytest.raises(InputError, match=cause):
        kinverify.fit(method, triples, **arguments)
