"""Every code block of the README and of docs/ is checked, in the way that its language says.

python   A page's blocks run in order, as one program. One that starts with `# name.py` is a file.
text     The page's program prints this. `...` stands for anything.
console  The command, run beside the page's files, prints the lines under it.
sh       Each command is run or, if it needs a GPU or the network, is checked against what it names.
json     It is a tuning file.
(none)   A shortened listing, each word of which the page's program prints.
"""

import ast
import contextlib
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import numba_tile as ct
from numba_tile.passes.pipeline import PASSES
from numba_tile.simulator.thread_maths import LIBDEVICE
from numba_tile.tune import saved

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
FENCED = re.compile(r"^ *(`{3,}|~{3,})(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)
FILE = re.compile(r"# (\S+\.py)\n")

# What a page leaves unsaid, to be run before its blocks and after them.
AFTER = {
    "testing.md": f"print(*{list(LIBDEVICE)})",
}
# The tests of PyTorch and of JAX run this page between them, each with its framework's settings.
RUN_ELSEWHERE = {"frameworks.md"}


def blocks(page, language):
    return [text for _, name, text in FENCED.findall(PAGES[page].read_text()) if name == language]


def prose(page):
    return FENCED.sub("", PAGES[page].read_text())


def each_block(language):
    return [(page, text) for page in PAGES for text in blocks(page, language)]


def program(page):
    own = [text for text in blocks(page, "python") if not FILE.match(text)]
    return "\n\n".join([*own, AFTER.get(page, "")]).strip()


def words(text):
    """Wrapping may differ, and ptxas's count of registers does from one release to the next."""
    return re.sub(r"Registers \d+", "Registers", " ".join(text.replace("|", " ").split()))


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a command in an empty folder, where `python` is this one and finds this package."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(ct.__file__).parent.parent))
    monkeypatch.delenv("NUMBA_TILE_ARCH", raising=False)
    if "numba_tile.pytest_plugin" not in entry_points(group="pytest11").names:
        monkeypatch.setenv("PYTEST_PLUGINS", "numba_tile.pytest_plugin")

    def run(command, check=True):
        done = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("page", PAGES)
def test_no_block_goes_unchecked(page):
    languages = {name for _, name, _ in FENCED.findall(PAGES[page].read_text())}
    assert languages <= {"python", "text", "console", "sh", "json", ""}
    assert not re.search("```|~~~|\n\n {4}", prose(page)), "A block is unclosed, or has no fence"
    if languages & {"text", ""}:
        assert program(page) and page not in RUN_ELSEWHERE, "Nothing prints what the page shows"
    commands = " ".join(blocks(page, "console"))
    for file in filter(None, map(FILE.match, blocks(page, "python"))):
        assert file[1] in commands, "No command runs this file"


@pytest.mark.parametrize("page", [p for p in PAGES if program(p) and p not in RUN_ELSEWHERE])
def test_a_page_runs_and_prints_what_it_shows(page, shell, tmp_path, tile_mode):
    source, switches = program(page), ""
    if tile_mode == "simulator" and re.search(r"\.(compile|explain)\(|export_kernel", source):
        pytest.skip("the simulator compiles nothing")
    if tile_mode == "emulator" and "@ct.cooperative" in source:
        switches = "NUMBA_ENABLE_CUDASIM=1"  # The emulator can't launch a numba.cuda kernel.
    (tmp_path / "example.py").write_text(source)
    printed = shell(f"{switches} python example.py")
    for shown in blocks(page, "text"):
        for part in shown.split("..."):
            assert words(part) in words(printed)
    for listing in blocks(page, ""):
        assert set(re.findall("[A-Za-z_]+", listing)) <= set(re.findall("[A-Za-z_]+", printed))


@pytest.mark.parametrize("page, text", each_block("console"), ids=lambda text: text[:40])
def test_a_command_prints_what_the_page_says(page, text, shell, tmp_path):
    for source in blocks(page, "python"):
        if file := FILE.match(source):
            (tmp_path / file[1]).write_text(source)
    command, expected = text.removeprefix("$ ").split("\n", 1)
    assert expected.strip() and expected.strip() in shell(command, check=False)


@pytest.mark.parametrize("page, text", each_block("json"), ids=lambda text: text[:40])
def test_a_tuning_file_opens(page, text, tmp_path):
    (tmp_path / "tuned.json").write_text(text)
    assert saved.read(tmp_path / "tuned.json")


def check_script(path, arguments):
    """The script or the package exists, and declares each of these options."""
    source = "".join(file.read_text() for file in (path.glob("*.py") if path.is_dir() else [path]))
    for option in (argument for argument in arguments if argument.startswith("-")):
        assert re.search(rf'add_argument\(\s*"{option}"', source), f"{path} has no {option}"


def check_command(command, folder, shell):
    """`folder` is where the reader is, in a checkout."""
    match shlex.split(command, comments=True):
        case [*_, "python", "model.py"]:
            shell(f"echo {shlex.quote(program('README.md'))} > model.py && {command}")
        case ["NUMBA_TILE_EMULATE=1", *rest]:
            check_command(shlex.join(rest), folder, shell)
        case ["python", "examples/quickstart.py"]:
            assert "agrees with NumPy" in shell(f"ln -s {ROOT / 'examples'} && {command}")
        case ["python", "-m", "venv", _]:
            shell(f"{command} --without-pip")
        case [".", _]:
            shell(command)
        case ["pytest", *_]:
            assert "collected" in shell(f"{command} --collect-only --noconftest {__file__}")
        case ["pip", "install", wanted] | ["pip", "install", "-e", wanted]:
            project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
            extras = re.fullmatch(r"\.\[(.*)\]", wanted)[1].split(",")
            assert set(extras) <= project["optional-dependencies"].keys()
        case ["python", "-m", script, *arguments] | ["python", script, *arguments]:
            check_script(folder / script, arguments)
        case ["torchrun", *arguments]:
            from torch.distributed.run import parse_args

            options = parse_args(arguments)
            check_script(folder / options.training_script, options.training_script_args)
        case ["ncu", *arguments]:
            from numba_tile.lowering.kernel import symbol_of

            pattern = arguments[arguments.index("-k") + 1].removeprefix("regex:")
            assert re.search(pattern, symbol_of("f"))
        case _:
            pytest.fail(f"Add a way to check this command: {command}")


@pytest.mark.parametrize("page, text", each_block("sh"), ids=lambda text: text[:40])
def test_shell_commands(page, text, shell, tile_mode):
    if tile_mode == "simulator":
        pytest.skip("some of them compile")
    folder = ROOT
    for command in re.split(r"\n| && ", text.strip()):
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
        else:
            check_command(command, folder, shell)


def calls_in_prose(page):
    for span in re.findall(r"`([^`]*\bct\.[^`]*)`", prose(page)):
        with contextlib.suppress(SyntaxError):  # It is a fragment, or a signature.
            yield from (node for node in ast.walk(ast.parse(span)) if isinstance(node, ast.Call))


@pytest.mark.parametrize("page", [page for page in PAGES if page != "reference.md"])
def test_names_in_prose_exist_and_calls_have_the_right_arguments(page):
    assert [name for name in re.findall(r"\bct\.(\w+)", prose(page)) if not hasattr(ct, name)] == []
    for call in calls_in_prose(page):
        name = ast.unparse(call.func)
        if name.startswith("ct.") and "..." not in ast.unparse(call):
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(eval(name)).bind(*call.args, **keywords)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_links_to_files_that_exist(page):
    text = re.sub(r"`.*?`", "code", prose(page), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (PAGES[page].parent / link).exists()] == []


def test_the_architecture_names_every_pass_in_order():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("| Pass | Decides |")[2].partition("\n\n")[0]
    named = [
        name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])
    ]
    assert named == [each.__name__ for each in PASSES]
