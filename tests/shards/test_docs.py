import re

from tests.shards import stores


def test_the_loading_guide_runs(own_store, own_shards, monkeypatch, capsys):
    monkeypatch.chdir(own_shards.parent)
    guide = (stores.ROOT / "docs/loading.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), {})
    assert "on 9 of 9 examples" in capsys.readouterr().out
