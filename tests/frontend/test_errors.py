"""A mistake is reported in the user's terms, at the user's line."""

import pytest
from support import ON_CPU, blank, launch, load_module

import numba_tile as ct

PRELUDE = """import numba_tile as ct
@ct.kernel
def model(x, n):
    t = ct.load(x, (0, 0), (4, 8))
"""


def failure(folder, source, kind=ct.TileError):
    with pytest.raises(kind) as caught:
        launch(load_module(folder, source).model, blank(4, 8), 3)
    assert not isinstance(caught.value, ct.TileInternalError)
    return caught.value


def underlined(error):
    """The text above the innermost frame's carets."""
    lines = str(error).expandtabs().splitlines()
    last = max(i for i, line in enumerate(lines) if set(line.strip()) == {"^"})
    return "".join(char for char, mark in zip(lines[last - 1], lines[last]) if mark == "^")


# The marks « and » go round what the carets must point at.
@pytest.mark.parametrize(
    "mistake, words",
    [
        ("y = 1 + «missing»", "missing"),
        ("y = «t.colour»", "colour"),
        ("y = «ct.lod»(x)", "lod"),
        ("y = «t + t.transpose()»", "(8, 4)"),
        ("y = «ct.mma(t, t, t)»", "8 and 4"),
        ("y = «t.reshape((5, -1))»", "5"),
        ("y = «t.permute((0, 0))»", "0"),
        ("y = «t & t»", "float32"),
        ("y = «x + 1»", "rray"),
        ("y = «ct.sum(t, axis=2)»", "xis"),
        ("y = «ct.sum(t, axes=1)»", "axes"),
        ("y = «ct.load(x, (0,), (4, 8))»", "rank"),
        ("y = «ct.load(x, (0, 0), (n, 8))»", "constant"),
        ("y = «ct.load(x, (0, 0), (0, 8))»", "0"),
        ("y = «ct.load(x, (0.5, 0), (4, 8))»", "integer"),
        ("y = «ct.load(t, (0, 0), (4, 8))»", "rray"),
        ("«ct.store(x, (0, 0), t.astype(ct.float64))»", "float64"),
        ("y = «ct.gather(x, (t, t))»", "integer"),
        ("y = «ct.bid(3)»", "3"),
        ("y = «(1, 2)[2]»", "range"),
        ("y = «(1, 2)[n]»", "onstant"),
        ("y = «1 // 0»", "zero"),
        ("y = «ct.cdiv(4, 0)»", "zero"),
        ("y = «t == None»", "None"),
        ("y = «t(1)»", "call"),
        ("y = «(lambda a: a)(1, 2)»", "argument"),
        ("y = «ct.reduce(t, 0, lambda a, b: (a, b), 0)»", "1"),
        ("y = «ct.static_eval(1 / 0)»", "zero"),
        ("«ct.static_assert(n > 0)»", "onstant"),
        ("«a, b» = 1, 2, 3", "unpack"),
        ("«import math»", "upport"),
    ],
)
def test_the_carets_point_at_the_mistake(tmp_path, mistake, words):
    line = mistake.replace("«", "").replace("»", "")
    error = failure(tmp_path, f"{PRELUDE}    {line}\n")
    assert words in error.message + error.note
    assert f'"{tmp_path / "model.py"}", line 5,' in str(error)
    assert underlined(error) == mistake.partition("«")[2].partition("»")[0]


@pytest.mark.parametrize(
    "body, words",
    [
        ("if t > 0:\n        pass", "calar"),
        ("if n:\n        y = 1\n    ct.store(x, (0, 0), y)", "y"),
        ("for i in range(n):\n        t = t.astype(ct.float16)", "float16"),
        ("for i in range(n):\n        t = ct.sum(t, axis=0)", "(8"),
        ("for i in range(0, n, 0):\n        pass", "tep"),
        ("for row in 3:\n        pass", "range"),
        ("t[0] = 1", "mmutable"),
        ("return t", "return"),
        ("def f(a):\n        return f(a)\n    f(1)", "nested"),
    ],
)
def test_mistakes_in_statements(tmp_path, body, words):
    error = failure(tmp_path, f"{PRELUDE}    {body}\n")
    assert words in error.message + error.note
    assert error.location.line >= 5


@pytest.mark.parametrize(
    "mistake, advice",
    [
        ("assert n > 0", "ct.assert_"),
        ("y = [i for i in (1, 2)]", "tuple("),
        ("y = np.polyfit(t, t, 1)", "extending.md"),
        ("y = t + TABLE", "as an argument"),
        ("y = cuda.threadIdx.x", "ct.simt"),
        ("y = cuda.grid(1)", "ct.bid"),
    ],
)
def test_habits_from_elsewhere_get_advice(tmp_path, tile_mode, mistake, advice):
    if tile_mode == "simulator" and "cuda." in mistake:
        pytest.skip("the `cuda` of Numba's simulator has these names only inside its kernels")
    imports = "import numpy as np\nfrom numba import cuda\nTABLE = np.ones(1 << 20)\n"
    error = failure(tmp_path, f"{imports}{PRELUDE}    {mistake}\n")
    assert advice in error.message + error.note


@pytest.mark.parametrize("indent, newline", [("\t", "\n"), ("  ", "\r\n")])
def test_tabs_line_ends_and_accents_do_not_move_the_carets(tmp_path, indent, newline):
    source = f"{PRELUDE}    é = 1; naïve = t + été * é  # à voir\n"
    error = failure(tmp_path, source.replace("    ", indent).replace("\n", newline))
    assert underlined(error) == "été"
    assert "\r" not in str(error)


def test_an_error_in_a_helper_shows_each_call_from_the_outermost(tmp_path):
    source = f"{PRELUDE}    y = square(t)\ndef square(a):\n    return a @ a\n"
    error = failure(tmp_path, source, ct.TileTypeError)
    frames = [line.partition('py", ')[2] for line in str(error).splitlines() if '.py"' in line]
    assert frames == ["line 5, col 9-17, in model:", "line 7, col 12-16, in square:"]


@pytest.mark.skipif(not ON_CPU, reason="a GPU would not notice")
def test_the_emulator_reports_an_access_out_of_bounds_at_its_line(tmp_path):
    access = "ct.scatter(x, (n, ct.arange(8, dtype=ct.int32)), 1.0, check_bounds=False)"
    model = load_module(tmp_path, f"{PRELUDE}    {access}\n").model
    launch(model, blank(4, 8), 3)
    with pytest.raises(ct.TileExecutionError, match="(?i)out of bounds") as caught:
        launch(model, blank(4, 8), 4)
    assert underlined(caught.value) == access
