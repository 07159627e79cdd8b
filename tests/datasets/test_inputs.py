"""A template notices when the files that its dataset was loaded from change."""

import sys

from prefetchd.worker import inputs


def test_each_load_sees_only_its_own_files_and_all_share_one_hook(tmp_path, monkeypatch):
    hooks, loads, files = [], [], [tmp_path / name for name in "abc"]
    monkeypatch.setattr(
        sys, "addaudithook", lambda hook, add=sys.addaudithook: hooks.append(add(hook))
    )
    for file in files:
        file.touch()
        with inputs.Inputs() as load:
            file.read_text()
        loads.append(load)
    files[1].write_text("changed")
    assert [load.unchanged() for load in loads] == [True, False, True]
    assert len(hooks) <= 1
