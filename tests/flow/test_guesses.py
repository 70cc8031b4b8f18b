"""Guesses match whole words, and both `-v` and the manual name them."""

from pathlib import Path

import pytest

from devlint.knowledge import guesses
from devlint.static.analysis import analyse
from tests.flow.test_bounds import Files

MANUAL = (Path(__file__).parents[2] / "docs" / "checking.md").read_text(encoding="utf-8")
ALL = {name: guess for name, guess in vars(guesses).items() if isinstance(guess, guesses.Guess)}


@pytest.mark.parametrize(
    ("guess", "fitting", "others"),
    [
        (guesses.DEVICE, "local_rank localRank LOCAL_RANK gpu0 targetGPU", "frank ranking develop"),
        (guesses.SETS_UP, "init_dist set_up_job", "edit_distance set_lookup"),
        (guesses.MODEL, "model text_encoder", "model_path magnet"),
        (guesses.PREDICATE, "is_ready _has_rows", "issue what_is"),
        (guesses.LOSS, "loss_fn", "make_loss_fn"),
    ],
)
def test_whole_words(guess, fitting, others):
    assert [name for name in f"{fitting} {others}".split() if guesses.fits(guess, name)] == fitting.split()


@pytest.mark.parametrize("name", ALL)
def test_the_manual_lists_it(name):
    (row,) = [line for line in MANUAL.splitlines() if line.endswith(f"| {ALL[name].meaning} |")]
    assert row.split("|")[1].replace("`", "").split() == ALL[name].phrases.split()


def notes(text):
    return [note.message for note in analyse("/project/main.py", Files(main=text)).notes]


def test_a_guess_is_noted_where_it_is_used():
    assert notes("import torch\ndef f(x: torch.Tensor, gpu):\n    return x.to(gpu)\n") == [
        "guessed from its name that `gpu` is a device"
    ]


def test_nothing_is_guessed_of_what_is_defined():
    assert not notes("import torch\ngpu = torch.device('cuda')\ntorch.ones(2).to(gpu)\n")
    assert not notes("import torch\ndef f(x: torch.Tensor, gpu: torch.device):\n    return x.to(gpu)\n")
