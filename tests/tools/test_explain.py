"""`explain` tells what the compiler did, and in HTML shows the source without obeying it."""

import re
from html.parser import HTMLParser

import pytest
import torch
from support import load_module

import numba_tile as ct
from numba_tile.compiler.resources import Resources

Size = ct.Constant[int]
HALVES = torch.empty(256, 256, dtype=torch.float16)


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size):
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(a.shape[1] // 64):
        left = ct.load(a, (ct.bid(0), k), (TM, 64))
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (64, TN)), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total.astype(out.dtype))


@ct.kernel
def copy(x, out, ROWS: Size, COLUMNS: Size):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (ROWS, COLUMNS)))


def notes(explanation, source):
    """What is written under the line that contains `source`, unwrapped."""
    under = re.search(rf"{re.escape(source)}.*\n((?: +\|.*\n)*)", f"{explanation}\n")[1]
    return " ".join(under.replace("|", " ").split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("target", "load", "product"),
    [
        ("sm_90", "cp.async.bulk.tensor.2d", "wgmma.mma_async.sync.aligned.m64n128k16"),
        ("sm_80", "cp.async.cg.shared.global", "mma.sync.aligned.m16n8k16"),
    ],
)
def test_it_agrees_with_the_compiled_kernel(target, load, product):
    args = (HALVES, HALVES, HALVES, 128, 128)
    explanation = matmul.explain(*args, target=target)
    compiled, text = matmul.compile(*args, target=target), str(explanation)
    assert load in notes(explanation, "left = ") and load in compiled.ptx
    assert product in notes(explanation, "total = ct.mma") and product in compiled.ptx
    assert "load a: float16[128, 64]" in notes(explanation, "left = ")
    assert "pipelined in ring 0" in notes(explanation, "left = ")
    assert text.startswith(f"matmul for {target}") and f"({compiled.threads} threads)" in text
    assert f"{compiled.shared_bytes:,} of" in text
    registers = re.search(r"Used (\d+) registers", compiled.ptxas_log)[1]
    assert re.search(rf"Registers +{registers} ", text)
    assert "!" not in text


def test_the_width_is_that_of_the_instruction():
    wide = notes(copy.explain(HALVES, HALVES, 32, 64), "ct.store")
    assert "16 bytes at a time" in wide
    narrow = notes(copy.explain(HALVES[:, 1:], HALVES, 32, 64), "ct.store")
    assert "ld.global.nc.v4.u32" in wide and "ld.global.nc.v4.u32" not in narrow
    assert "ld.global.nc.u16" in narrow
    assert re.search(r"load x: float16\[32, 64\] in layout \w, 2 bytes at a time", narrow)


def test_heavy_spills_are_pointed_out():
    x = torch.empty(1, 131072)

    @ct.kernel
    def centre(x):
        row = ct.load(x, (0, 0), (1, 131072))
        ct.store(x, (0, 0), row - ct.max(row))

    # Only a GPU with clusters can spread the row over several blocks.
    alone, spread = (str(centre.explain(x, target=target)) for target in ("sm_80", "sm_90"))
    assert re.search(r"Spills +[\d,]+ bytes stored.*! Heavy spills", alone, re.S)
    assert re.search("Spills +none", spread) and "Heavy spills" not in spread


def test_a_helpers_notes_are_under_each_line_that_calls_it():
    def helper(x, i):
        return ct.load(x, (i, 0), (8, 64))

    def outer(x):
        return helper(x, 5)

    @ct.kernel
    def calling(x, y, out):
        for i in ct.static_iter(range(3)):
            ct.store(out, (0, i), helper(x, i))
        ct.store(out, (1, 0), outer(y))

    explanation = calling.explain(HALVES, HALVES[:, 1:], torch.empty_like(HALVES))
    in_helper = f"in helper, line {helper.__code__.co_firstlineno + 1}: return ct.load"
    in_outer = f"in outer, line {outer.__code__.co_firstlineno + 1}: return helper(x, 5)"
    first, second = notes(explanation, "(0, i), helper"), notes(explanation, "outer(y)")
    assert re.search(rf"{in_helper}.* load x: .*\(3 times\).* ld.global", first)
    assert "load y" not in first and "!" not in first
    assert f"{in_outer} {in_helper}" in second and re.search("load y: .* ! Not fully", second)
    assert f"{in_outer}\n{in_helper}" in Page(explanation.html()).text


def test_a_helper_from_another_file_is_named_with_it(tmp_path):
    source = "import numba_tile as ct\ndef fill(x):\n    ct.store(x, 0, 1)  # <script>\n"
    fill = load_module(tmp_path, source).fill

    @ct.kernel
    def calling(x):
        fill(x)

    explanation = calling.explain(torch.empty(4))
    assert re.match("in fill of model.py, line 3: .* store x", notes(explanation, " fill(x)"))
    assert "script" not in Page(explanation.html()).tags


@pytest.mark.parametrize(("tile", "waits"), [((64, 64), True), ((128, 256), False)])
def test_small_products_are_pointed_out(tile, waits):
    explanation = matmul.explain(HALVES, HALVES, torch.empty_like(HALVES), *tile, target="sm_90")
    assert ("! Waits on L2" in notes(explanation, "ct.mma")) == waits


@pytest.mark.parametrize(
    ("cause", "advice"),
    [("insufficient register resources for", "smaller tiles"), ("a call in", "thread code")],
)
def test_serialised_products_are_marked(monkeypatch, cause, advice):
    """Whether ptxas serialises a given kernel changes with its release, so this adds to its log."""
    read = Resources.from_log
    warning = f"Potential Performance Loss: instructions are serialized due to {cause} the function"
    monkeypatch.setattr(Resources, "from_log", lambda log: read(f"{log}\n{warning}"))
    explanation = matmul.explain(HALVES, HALVES, torch.empty_like(HALVES), 128, 128, target="sm_90")
    assert "! Serialised" in notes(explanation, "ct.mma")
    assert re.search(f"! ptxas: .*{advice}", " ".join(str(explanation).split()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.int8])
def test_swapped_operands_are_named(dtype):
    @ct.kernel
    def widening(a, b, out):
        total = ct.zeros((64, 128), ct.float32)
        for k in range(a.shape[1] // 64):
            right = ct.load(b, (k, 0), (64, 128)).astype(a.dtype)
            total = ct.mma(ct.load(a, (0, k), (64, 64)), right, total)
        ct.store(out, (0, 0), total)

    explanation = widening.explain(HALVES, HALVES.to(dtype), HALVES.float(), target="sm_90")
    swapped, plain = "product, as its transpose: float32[128, 64]", "product: float32[64, 128]"
    assert (swapped if dtype is torch.int8 else plain) in notes(explanation, "ct.mma")


def test_the_width_of_a_read_from_shared_memory_is_that_of_the_instruction():
    @ct.kernel
    def widening(a, b, out):
        total = ct.zeros((64, 64), ct.float32)
        for k in range(a.shape[1] // 64):
            left = ct.load(a, (0, k), (64, 64)).astype(b.dtype)
            total = ct.mma(left, ct.load(b, (k, 0), (64, 64)), total)
        ct.store(out, (0, 0), total)

    said = notes(widening.explain(HALVES.float(), HALVES, HALVES.float()), "left = ")
    assert "to registers, 8 bytes at a time" in said and "ld.shared.v2.u32" in said


def test_a_kernel_with_no_tiles():
    @ct.kernel
    def nothing():
        pass

    assert "def nothing():" in Page(nothing.explain().html()).text


@pytest.mark.parametrize("shape", [(16, 32), (3, 24), (1, 512), (8, 1)])
def test_the_drawing_gives_each_element_its_owner(shape):
    layout = next(
        call.args[-1].layout
        for call in copy.compile(HALVES, HALVES, *shape)._program.calls()
        if call.operation.name == "store"
    )
    table = re.search(r"<table.*?</table>", copy.explain(HALVES, HALVES, *shape).html())[0]
    drawn = [tuple(map(int, cell)) for cell in re.findall(r">(\d+)<sub>(\d+)<", table)]

    def element(thread, register):
        bits = zip(layout.registers + layout.threads, range(32))
        number = thread << len(layout.registers) | register
        return sum(column for column, bit in bits if number >> bit & 1)

    pitch = 1 << (shape[1] - 1).bit_length()
    expected = [row * pitch + column for row in range(shape[0]) for column in range(shape[1])]
    assert [element(*cell) for cell in drawn] == expected


def test_source_and_names_are_escaped(tmp_path):
    comment = "# </div><script>alert('&amp;')</script> é \x1b[2J"
    folder = tmp_path / '<img src="x">'
    folder.mkdir()
    source = f"import numba_tile as ct\n@ct.kernel\ndef fill(x):\n\tct.store(x, 0, 1)  {comment}\n"
    explanation = load_module(folder, source).fill.explain(torch.empty(4))
    for html in (explanation.html(), explanation._repr_html_()):
        page = Page(html)
        assert page.tags.isdisjoint({"script", "img"})
        assert comment.replace("\x1b", r"\x1b") in page.text and folder.name in page.text
    assert "\x1b" not in str(explanation)


def test_the_page_stands_alone(tmp_path):
    explanation = matmul.explain(HALVES, HALVES, HALVES, 64, 96)
    explanation.save(tmp_path / "page.HTML")
    explanation.save(str(tmp_path / "page.txt"))
    assert (tmp_path / "page.txt").read_text() == f"{explanation!r}\n"
    page = Page(html := (tmp_path / "page.HTML").read_text(encoding="utf-8"))
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links == {f"#{value}" for name, value in page.attributes if name == "id"}
    assert links and "url(" not in html and {"svg", "table"} <= page.tags
