"""A checkout builds its own kernels, whenever they are missing or older than their source."""

import os
import shutil
import subprocess
import sys

import pytest

from prefetchd.kernels import build
from prefetchd.kernels.library import instruction_sets

ASK = "from prefetchd.kernels.library import call; print(call('answer'))"


@pytest.fixture
def checkout(tmp_path):
    """The package's Python, with very little C."""
    folder = tmp_path / "prefetchd/kernels"
    shutil.copytree(build.PACKAGE, folder, ignore=shutil.ignore_patterns("*.so", "*.c", "__py*"))
    (folder.parent / "__init__.py").touch()
    return folder


def set_answer(folder, answer):
    source = f"long has_vector_instructions() {{ return 0; }} long answer() {{ return {answer}; }}"
    (folder / "c/answer.c").write_text(f"#pragma GCC visibility push(default)\n{source}")


def ask(folder, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", ASK],
        cwd=folder.parent.parent,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_racing_processes_build_once_and_again_after_an_edit(checkout):
    for answer in ("41", "42"):
        set_answer(checkout, answer)
        racers = [ask(checkout) for _ in range(3)]
        *answers, notice = sorted("".join(racer.communicate()[0] for racer in racers).splitlines())
        assert (answers, "compiling" in notice) == ([answer] * 3, True)
        assert len([*checkout.glob("*.so")]) == len(build.library_paths())
    assert ask(checkout, CC="/absent").communicate()[0].strip() == "42"


def test_a_failed_build_shows_the_compilers_words_and_leaves_nothing(checkout):
    set_answer(checkout, "undeclared_name")
    output = ask(checkout).communicate()[0]
    assert "could not build the kernels" in output
    assert "undeclared_name" in output
    assert not [*checkout.glob("*.so")]


@pytest.mark.parametrize("switch", ["", "0"])
def test_the_check_prints_the_instruction_set(switch, monkeypatch):
    monkeypatch.setenv("PREFETCHD_KERNELS", switch)
    output = subprocess.check_output([sys.executable, "-m", "prefetchd.data.kernels"], text=True)
    assert output.split()[-1] == ("plain" if switch else instruction_sets()[-1])
