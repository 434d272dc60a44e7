import shutil
from pathlib import Path

from agent.mind import kernel
from agent.mind.kernel.cache import compute_cache_key


def test_an_edit_to_any_kernel_source_changes_the_cache_key(tmp_path):
    directory = shutil.copytree(Path(kernel.__file__).parent, tmp_path / "kernel")
    sources = sorted(directory.rglob("*.py"))
    assert {source.parent.name for source in sources} >= {"match", "predict", "update", "forecast"}
    keys = {compute_cache_key(directory), compute_cache_key(directory)}
    for source in sources:
        source.write_text(source.read_text() + "\n")
        keys.add(compute_cache_key(directory))
    assert len(keys) == 1 + len(sources)
