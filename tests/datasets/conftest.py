"""Each test of datasets gets a working folder and a cache of its own, and no way to reach an official host."""

import pytest


@pytest.fixture(autouse=True)
def workplace(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    (home / "work").mkdir()
    monkeypatch.chdir(home / "work")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("YOLO_EVAL_MIRROR", "offline://")
    monkeypatch.setenv("no_proxy", "*")
    return home
