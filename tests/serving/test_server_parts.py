import stat

import pytest

from ood_guard import GuardError
from ood_guard.server.board import Board
from ood_guard.server.launch import find_java
from ood_guard.server.settings import WorkerSettings, read_api_key
from ood_guard.server.workspace import workspace
from support import wait_until


def test_a_worker_is_alone_only_if_no_other_was_busy_just_now(tmp_path):
    supervisor = Board.create(tmp_path / "board")
    first, second = Board(supervisor.folder), Board(supervisor.folder)

    def second_is_alone():
        with second.working() as alone:
            return alone

    with first.working() as alone:
        assert (alone, second_is_alone(), supervisor.idle()) == (True, False, False)
    assert supervisor.idle()
    wait_until(second_is_alone, 5)


def test_worker_settings_survive_the_environment(tmp_path):
    settings = WorkerSettings(on_ood="reject", api_key="k", keep_flagged=tmp_path, keep_limit=7)
    assert WorkerSettings.from_environment(settings.to_environment()) == settings
    with pytest.raises(GuardError, match=r"OOD_GUARD_ON_OOD.*'flag' or 'reject'"):
        WorkerSettings.from_environment({"OOD_GUARD_ON_OOD": "drop"})


def test_a_key_file_wins_and_loses_what_editors_add(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    assert read_api_key(tmp_path / "key", {"OOD_GUARD_API_KEY": "other"}) == "from-file"
    assert read_api_key(None, {}) is None


@pytest.mark.parametrize("key", ["", " \n", "two\nlines", "clé"])
def test_an_unusable_key_is_an_error_not_an_open_server(key):
    with pytest.raises(GuardError, match="OOD_GUARD_API_KEY"):
        read_api_key(None, {"OOD_GUARD_API_KEY": key})


def test_a_workspace_is_private_short_and_left_alone_by_the_next(tmp_path, monkeypatch):
    (deep := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(deep))
    with workspace() as first, workspace() as second:
        assert stat.S_IMODE(first.stat().st_mode) == 0o700
        assert len(str(second / ".ts.sock.9000")) < 104
    assert not first.exists()
    assert not second.exists()


def test_an_old_java_is_named(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").touch(mode=0o755)
    (tmp_path / "release").write_text('JAVA_VERSION="1.8.0_392"\n')
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(GuardError, match=r"is Java 8, too old.*Install Java 17"):
        find_java()
