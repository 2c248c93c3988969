"""The disk cache never gives a stale or damaged kernel, and never fails a compilation."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import cache_crowd
import numpy as np
import pytest
from support import assert_same, blank, launch, load_module

import numba_tile as ct
from numba_tile.compiler import toolchain
from numba_tile.compiler.cache import DiskCache
from numba_tile.runtime.switches import is_simulating

pytestmark = pytest.mark.skipif(is_simulating(), reason="the simulator compiles nothing")

X = np.zeros(64, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_TILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NUMBA_TILE_CACHE_MB")
    return tmp_path / "cache"


@pytest.fixture
def links(monkeypatch):
    """Has an item for each time that NVIDIA's compilers ran."""
    calls, link = [], toolchain.link
    monkeypatch.setattr(toolchain, "link", lambda *args: calls.append(1) or link(*args))
    return calls


def applying(function, **hints):
    @ct.kernel(**hints)
    def apply(x):
        ct.store(x, (0,), function(ct.load(x, (0,), (16,))))

    return apply


def adding(number, **hints):
    return applying(lambda tile: tile + number, **hints)


def test_a_second_compilation_is_read_back(links):
    first, second = adding(1).compile(X), adding(1).compile(X)
    assert (first.cubin, first.ptxas_log) == (second.cubin, second.ptxas_log)
    assert len(links) == 1


def test_whatever_changes_the_code_changes_the_key(links):
    nans = np.array([0x7FC00000, 0xFFC00000], np.uint32).view(np.float32).tolist()
    variants = [
        *(adding(number).compile(X) for number in (1, 2, 0.0, -0.0, *nans)),
        adding(1).compile(X[1:]),
        adding(1).compile(X[::2]),
        adding(1).compile(X.astype(np.float16)),
        adding(1).compile(X, target="sm_80"),
        adding(1, occupancy=2).compile(X),
        adding(1, opt_level=1).compile(X),
        *(applying(lambda t, f=f: f(t, 0)).compile(X) for f in (ct.cumsum, ct.cumprod)),
    ]
    assert all(variant.cubin for variant in variants)
    assert len(links) == len(variants)


def test_an_edited_helper_or_a_moved_line_is_compiled_again(tmp_path, links):
    source = "import numba_tile as ct\nN = 1\ndef helper(t):\n    ct.assert_(t < N)\n    return t\n"
    edits = [
        source,
        source.replace("N = 1", "N = 22"),
        source.replace("<", "<= 2 *"),
        "\n" + source,
    ]
    for count, text in enumerate(edits, 1):
        assert applying(load_module(tmp_path, text).helper).compile(X).cubin
        assert len(links) == count


@pytest.mark.parametrize(
    "source",
    [
        "@numba.njit\ndef helper(t):\n    return t + 1\n",
        "@numba.vectorize\ndef helper(t):\n    return t + numba.float32(1)\n",
        "def helper(t): ...\n@overload(helper)\ndef _(t):\n    return lambda t: t + 1\n",
    ],
    ids=["njit", "vectorize", "overload"],
)
def test_an_edited_function_of_numba_s_is_compiled_again(source, tmp_path, links):
    source = "import numba\nfrom numba.extending import overload\n" + source
    edits = [source, source.replace("1", "22"), source]
    cubins = [applying(load_module(tmp_path, text).helper).compile(X).cubin for text in edits]
    assert cubins[0] == cubins[2] != cubins[1] and len(links) == 2


def test_thread_code_is_in_the_key(links):
    from numba import cuda

    def scaling(factor):
        return applying(cuda.jit(device=True)(lambda value: value * np.float32(factor)))

    cubins = [scaling(factor).compile(X).cubin for factor in (3, 5, 3)]
    assert cubins[0] == cubins[2] != cubins[1] and len(links) == 2


def test_a_header_of_linked_code_is_in_the_key(tmp_path, folder, monkeypatch):
    from numba import cuda

    (tmp_path / "scale.cu").write_text(
        f'#include "{tmp_path}/factor.h"\n'
        'extern "C" __device__ int scale(float *out, float x) { *out = x * FACTOR; return 0; }'
    )
    scale = cuda.declare_device("scale", "float32(float32)", link=[str(tmp_path / "scale.cu")])
    monkeypatch.setattr(toolchain, "link", lambda *_: toolchain.Binary(b"cubin", ""))
    for factor in (3, 5, 3):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}")
        assert applying(scale).compile(X).cubin
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_rebuilt(folder, links, damage):
    expected = adding(1).compile(X).cubin
    (entry,) = folder.iterdir()
    assert adding(2).compile(X).cubin != expected
    (other,) = set(folder.iterdir()) - {entry}
    good = entry.read_bytes()
    flipped = good[:-900] + bytes([good[-900] ^ 1]) + good[-899:]
    choices = {"emptied": b"", "cut": good[:-1], "flipped": flipped}
    entry.write_bytes(choices.get(damage, other.read_bytes()))
    assert adding(1).compile(X).cubin == adding(1).compile(X).cubin == expected
    assert len(links) == 3


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert adding(1).compile(X).cubin


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(folder, monkeypatch, code):
    def fail(path, content):
        path.touch()
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert adding(1).compile(X).cubin
    assert not list(folder.iterdir())


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("NUMBA_TILE_CACHE_MB", "0")
    assert adding(1).compile(X).cubin and not folder.exists()
    monkeypatch.setenv("NUMBA_TILE_CACHE_MB", "1GB")
    with pytest.raises(ct.TileValueError, match="NUMBA_TILE_CACHE_MB"):
        adding(1).compile(X).cubin


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(folder):
    cache, (a, b, c, d) = DiskCache(folder, capacity=3500), (digit * 64 for digit in "abcd")
    for age, key in enumerate((c, b, a)):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (100 - age, 100 - age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    assert cache.read(a)
    cache.write(d, bytes(1000))
    assert [key for key in (a, b, c, d) if cache.read(key)] == [a, c, d]
    assert (folder / "notes.txt").exists()


def test_a_crowd_fills_it_and_another_process_reads_it(folder, links):
    subprocess.run([sys.executable, cache_crowd.__file__], check=True)
    assert len(list(folder.glob("*.kernel.*"))) == 4
    assert all(map(cache_crowd.cubin, cache_crowd.VALUES)) and not links


@pytest.mark.gpu
def test_kernels_from_the_cache_run(folder, links):
    x = blank(16)
    for number in (1, 2, 1, 2):
        launch(adding(number), x)
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:500])
    launch(adding(1), x)
    assert_same(x, blank(16) + 7)
    assert len(links) == 3
