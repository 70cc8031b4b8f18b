import json
import sys

import pytest
from click.testing import CliRunner

import devlint
from devlint.cli import main
from devlint.doctor import diagnosis, probe
from devlint.doctor.examine import examine


def replay(events, then=""):
    """A probe that prints these events and goes on with this code."""
    text = "\n".join(map(json.dumps, events))
    return [sys.executable, "-I", "-c", f"import os, sys, time; print({text!r}, flush=True); {then}"]


@pytest.fixture
def events(capsys, monkeypatch):
    """What the probe says in this process, which saves starting torch again for each machine."""
    monkeypatch.setattr(probe, "SIZES", (64, 4096))

    def events(gpus, **options):
        with devlint.simulate(gpus, **options):
            probe.main()
        return [json.loads(line) for line in capsys.readouterr().out.splitlines() if line]

    return events


def outcome(command, timeout=30):
    found = examine(timeout, command)
    return diagnosis.exit_status(found), diagnosis.report(found)


def until(events, **facts):
    return events[: 1 + next(index for index, event in enumerate(events) if facts.items() <= event.items())]


def test_the_command_finds_a_link_that_is_bad_in_one_direction(monkeypatch, quick_start):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    with devlint.simulate(3, faulty_links=[(2, 1)]):
        result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 1
    for expected in [
        "with simulated GPUs",
        'CUDA_VISIBLE_DEVICES  "1,2"',
        "cuda:0 -> cuda:1      ok",
        "cuda:1 -> cuda:0      BAD: a direct copy got 100% of the values wrong",
        "likely cause: the IOMMU",
        'map_location="cpu"',
    ]:
        assert expected in result.stdout


def test_every_ordered_pair_is_tested(events):
    status, report = outcome(replay(events(3)))
    assert (status, report.count(" ok\n")) == (0, 6)
    assert report.endswith("Copies arrive intact on all 6 GPU-to-GPU links.")


@pytest.mark.parametrize(("gpus", "why"), [(0, "none is visible"), (1, "only one is visible")])
def test_too_few_gpus(events, gpus, why):
    status, report = outcome(replay(events(gpus)))
    assert status == 0
    assert f"Could not test GPU-to-GPU copies: that needs two GPUs, and {why}" in report


def test_a_hang_is_laid_at_its_link(events):
    status, report = outcome(replay(until(events(2), route="direct"), "time.sleep(600)"), timeout=2)
    assert status == 1
    assert "cuda:0 -> cuda:1      BAD: a direct copy hung: no answer in 2 s" in report
    assert "Could not test 1 of the 2" in report


def test_a_crash_before_any_copy_is_no_bad_link(events):
    status, report = outcome(replay(until(events(2), event="starting", index=1), "sys.exit('driver too old')"))
    assert status == 2
    assert "error: starting cuda:1 failed: driver too old" in report


def test_a_failed_control_does_not_blame_peer_access(events, monkeypatch):
    monkeypatch.setattr(probe, "damage", lambda *_: 0.5)
    status, report = outcome(replay(events(2)))
    assert status == 1
    assert "a copy through the CPU got 50% of the values wrong" in report
    assert "IOMMU" not in report


def test_a_full_gpu_is_no_bad_link(events, monkeypatch):
    def full(*_):
        raise probe.torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(probe, "damage", full)
    status, report = outcome(replay(events(2)))
    assert status == 2
    assert "not tested: a GPU is out of memory" in report
