"""Each test of datasets gets a working folder and a cache of its own."""

import pytest


@pytest.fixture(autouse=True)
def workplace(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    (home / "work").mkdir()
    monkeypatch.chdir(home / "work")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    return home
