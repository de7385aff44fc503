import pytest
from cli_support import Cli


@pytest.fixture
def cli(run, bin_dir, model_flags, tmp_path):
    folder = tmp_path / "cwd"
    folder.mkdir()
    return Cli(run, bin_dir, model_flags, folder)


@pytest.fixture(scope="session")
def plain_picture(run, bin_dir, model_flags, tmp_path_factory):
    """What `cli.picture()` gives without flags."""
    return Cli(run, bin_dir, model_flags, tmp_path_factory.mktemp("plain")).picture()
