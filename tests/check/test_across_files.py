"""Results that rest on more than a file's plain imports: its entry points, a link, a package of star imports."""

import os

import pytest

from devlint.static import analysis
from devlint.static.driver import checker
from tests.check.test_cache import record

WAVES = "import torch\ndef wave(x):\n    return x.cuda() * torch.linspace(0, 3, 5)\n"
MAIN = "import torch\nfrom waves import wave\nif __name__ == '__main__':\n    {}\n    wave(torch.ones(5))\n"
SETS = "torch.set_default_device('cuda')"


def test_a_default_device_counts_while_every_entry_point_sets_it(work, monkeypatch):
    work.write("waves.py", WAVES)
    work.write("main.py", MAIN.format(SETS))
    assert work.codes() == work.codes("waves.py") == []
    with monkeypatch.context() as patch:
        analysed = record(patch, analysis, "analyse")
        assert work.codes() == analysed == []
    work.write("other.py", MAIN.format("pass"))
    assert work.codes("waves.py") == ["DVL012"]
    os.unlink("other.py")
    assert work.codes("waves.py") == []
    work.write("main.py", MAIN.format(SETS.replace("cuda", "cpu")))
    assert work.codes("waves.py") == ["DVL012"]


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_link_to_a_script_imports_what_lies_beside_its_target(work):
    for folder, move in {"gpu": ".cuda()", "cpu": ""}.items():
        work.write(f"{folder}/util.py", f"import torch\ndef get(): return torch.ones(2){move}\n")
        work.write(f"{folder}/run.py", "from util import get\nget().numpy()\n")
    for folder, expected in {"gpu": ["DVL016"], "cpu": []}.items():
        os.symlink(f"{folder}/run.py", "run.py")
        assert work.codes("--select", "DVL016", "run.py") == expected
        os.unlink("run.py")


def star_package(work, name, size):
    work.write(f"{name}/p/__init__.py", "".join(f"from .m{n} import *\n" for n in range(size)))
    for n in range(size):
        body = f"def f{n}(): return torch.ones(2)\ndef g(): return f{(n + 1) % size}().sum()\n"
        work.write(f"{name}/p/m{n}.py", "import torch\nfrom typing import *\nfrom p import *\n" + body)


def test_the_cache_grows_in_proportion_to_a_package_of_star_imports(work):
    sizes = []
    for name, size in {"small": 20, "large": 100}.items():
        star_package(work, name, size)
        work.check("--cache-dir", name, name)
        sizes.append(sum(path.stat().st_size for path in work.root.glob(f"{name}/.devlint_cache/*")))
    assert sizes[1] < 5.5 * sizes[0]


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_name_that_another_star_import_comes_to_give_is_seen(work, monkeypatch, jobs):
    monkeypatch.setattr(checker, "_BYTES_PER_WORKER", 1)
    star_package(work, ".", 12)
    work.write("main.py", "from p import f0\nf0().numpy()\n")
    assert work.codes("--jobs", jobs) == []
    with monkeypatch.context() as patch:
        analysed = record(patch, analysis, "analyse")
        assert work.codes("--jobs", "1") == analysed == []
    work.write("p/m7.py", "from .inner import *\n")
    work.write("p/inner.py", "")
    assert work.codes("--jobs", jobs) == []
    work.write("p/inner.py", "import torch\ndef f0(): return torch.ones(2).cuda()\n")
    assert work.codes("--jobs", jobs, "--select", "DVL016") == ["DVL016"]
