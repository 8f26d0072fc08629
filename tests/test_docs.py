"""The manual's snippets run, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import tfcy
from tests.formats.keras import writing
from tests.support import DIGITS, ROOT, installed, path_from_environment
from tools import compiled_ops

README, CONTRIBUTING = ROOT / "README.md", ROOT / "CONTRIBUTING.md"
MANUAL = sorted({*ROOT.glob("docs/**/*.md")} - {*ROOT.glob("docs/generated/*")})
PAGES = [README, CONTRIBUTING, ROOT / "CHANGELOG.md", *MANUAL]
# These must work as pasted: in order, and with no files but those of a clone.
RECIPES = [README, *sorted(ROOT.glob("docs/cookbook/*.md"))]
OTHER_PAGES = [page for page in MANUAL if page not in RECIPES]
EXPORT_ENCODER = "python scratch/export_encoder.py"  # It downloads a model, so it has a stand-in.
# .ci/run and tests/test_packages.py install tfcy, and the benchmarks are no test.
RUN_ELSEWHERE = re.compile(
    rf"^(pip install|micromamba create|python -m bench|{EXPORT_ENCODER})\b.*", re.M
)


def snippets(page):
    """Return the language and the text of each fenced block, in order."""
    return re.findall("^```(.+?)\n(.*?)^```", page.read_text(), re.S | re.M)


def blocks(page, language):
    return [text for kind, text in snippets(page) if kind == language]


def for_each(pages, *languages):
    """Run a test on each page that has a snippet in one of the languages, in a new process."""
    cases = [
        pytest.param(page, id=page.stem, marks=() if page == README else pytest.mark.slow)
        for page in pages
        if any(kind in languages for kind, _ in snippets(page))
    ]
    return pytest.mark.parametrize("page", cases)


@pytest.fixture
def clone(tmp_path):
    """A folder with only the examples."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@pytest.fixture
def _own_files(tmp_path):
    """Write the files of a reader's own that the guide mentions."""
    images = np.load(DIGITS.parent / "held_out.npz")["images"][:70]
    np.save(tmp_path / "images.npy", images)
    (tmp_path / "digits").mkdir()
    table = pa.table({"id": range(70), "pixels": list(images.reshape(70, 64))})
    pq.write_table(table, tmp_path / "digits" / "part-0.parquet")
    records = [
        tfcy.protos.Example(
            features={"feature": {"image": {"float_list": {"value": image.ravel()}}}}
        ).SerializeToString()
        for image in images
    ]
    dataset = tfcy.raw_ops.TensorSliceDataset([records], [()])
    tfcy.raw_ops.DatasetToTFRecord(dataset, str(tmp_path / "digits.tfrecord"), "")
    writing.write_archive(tmp_path / "model.keras")
    (tmp_path / "model.json").write_text(json.dumps(writing.two_layers()))
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        writing.write_weights(file, writing.WEIGHTS)


def write_encoder(folder):
    """Write a tiny sentence encoder, with the signature and the files of the recipe's."""
    table = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)

    @tfcy.function(input_signature=[tfcy.TensorSpec([None, None], "int32")] * 2)
    def embed(input_ids, attention_mask):
        mask = tfcy.ops.cast(attention_mask, "float32")[..., None]
        return {"embedding": tfcy.ops.reduce_sum(tfcy.ops.gather(table, input_ids) * mask, 1)}

    tfcy.save(embed, folder)
    words = tokenizers.models.WordLevel({"[UNK]": 0, "ferry": 1, "soup": 2}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def run(command, folder):
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": programs}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


def run_shell(script, folder):
    script = RUN_ELSEWHERE.sub("", script).replace("curl ", "curl --fail ")
    run([sys.executable, ROOT / "tools" / "isolated.py", "sh", "-ec", script], folder)


def as_shell(language, text):
    """Return a shell snippet as it is, and commands that run or save a Python program."""
    if language == "sh":
        return text
    file_name = re.match(r"# (\S+\.py)\n", text)
    command = f"cat > {file_name[1]}" if file_name else "python -W error::RuntimeWarning -"
    return f"{command} <<'END_OF_PYTHON'\n{text}END_OF_PYTHON\n"


@for_each(RECIPES, "python", "sh")
def test_a_recipe_works_as_pasted(page, clone):
    script = "".join(as_shell(*snippet) for snippet in snippets(page))
    if "tensorflow_serving" in script:
        installed("tensorflow_serving")
    if EXPORT_ENCODER in script:
        write_encoder(clone / "scratch" / "encoder")
    run_shell(script, clone)


def test_the_page_of_compiled_ops_lists_what_the_rules_cover():
    assert compiled_ops.PAGE.read_text() == compiled_ops.current_page(), "run tools.compiled_ops"


def test_the_readme_begins_with_an_editable_install():
    """In the root of a clone, the folder `tfcy/` hides an install of any other kind."""
    assert snippets(README)[0][1].startswith("pip install -e ")


@for_each(OTHER_PAGES, "python")
@pytest.mark.usefixtures("_own_files")
def test_python_snippets(page, clone):
    code = "\n".join(blocks(page, "python"))
    run([sys.executable, "-W", "error::RuntimeWarning", "-c", code], clone)


@for_each(OTHER_PAGES, "sh")
@pytest.mark.usefixtures("_own_files")
def test_shell_snippets(page, clone):
    script = "".join(blocks(page, "sh"))
    if "./tf/" in script:
        prefix = path_from_environment("TFCY_TEST_CONDA", "a conda prefix with libtensorflow")
        (clone / "tf").symlink_to(prefix)
    run_shell(script, clone)


def test_ci_runs_the_commands_for_contributors():
    """They build and test tfcy itself, so a test cannot run them."""
    commands = "".join(blocks(CONTRIBUTING, "sh")).splitlines()
    only_local = ("pip install ", "python setup.py build_ext ", "pytest tests/")
    ci = (ROOT / ".ci" / "run").read_text()
    assert [line for line in commands if not line.startswith(only_local) and line not in ci] == []


def test_the_paths_for_contributors_exist():
    pattern = r"(?<![\w/])(?:tfcy|tests|tools|docs)/[\w/.-]*"
    paths = re.findall(pattern, CONTRIBUTING.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_modules_in_the_architecture_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    names = re.findall(r"`((?:_[a-z]+|models|serving)(?:[./][a-z_]+)+?)(?:/|\.pxd)?`", text)
    paths = [ROOT / "tfcy" / name.replace(".", "/") for name in names]
    assert paths
    assert [path for path in paths if not any(path.parent.glob(f"{path.name}*"))] == []


def test_the_cython_snippet_is_the_example_that_the_tests_build():
    found = [block for page in PAGES for block in blocks(page, "cython")]
    assert found == [(ROOT / "examples" / "native_loop.pyx").read_text()]


def test_no_snippet_is_in_another_language():
    fences = {kind for page in PAGES for kind in re.findall("^```(.+)", page.read_text(), re.M)}
    assert fences == {"python", "sh", "cython", "{toctree}"}


def links(page):
    """Yield the file and the anchor of each link."""
    prose = re.sub("```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(README)}
    assert [page.name for page in MANUAL if page.resolve() not in listed] == ["index.md"]
