import pytest

from orchestrator.config import downloads
from orchestrator.config.schema.model import ModelConfig


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_configs_downloads_and_local_names_need_no_folder():
    config = ModelConfig(name="m", parameters={"model": "hf://o/r/d/m.gguf"})
    assert downloads.list_downloads(config) == (("m.gguf", "hf://o/r/d/m.gguf", ""),)
    assert downloads.with_local_names(config).parameters.model == "m.gguf"
