import contextlib
import json
from unittest import mock

import pytest
from click.testing import CliRunner

from devlint.cli import main


@pytest.fixture
def save(tmp_path):
    """torch.save, with the tensors under each device of `on` tagged as a machine with that device would tag them."""
    torch = pytest.importorskip("torch")

    def save(value, on=None, name="saved.pt", **options):
        tags = {t.untyped_storage().data_ptr(): device for device, tensors in (on or {}).items() for t in tensors}
        tagging = mock.patch("torch.serialization.location_tag", lambda storage: tags.get(storage.data_ptr(), "cpu"))
        with tagging if on else contextlib.nullcontext():
            torch.save(value, tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def cli():
    return lambda *args: CliRunner().invoke(main, ["inspect", *map(str, args)], catch_exceptions=False)


@pytest.fixture
def report(cli):
    return lambda path: json.loads(cli("--output-format", "json", path).stdout)[0]
