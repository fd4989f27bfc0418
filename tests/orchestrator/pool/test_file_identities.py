import errno
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.pool.file_identities import FileIdentities


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EACCES, errno.ENOTDIR])
def test_only_an_edit_or_a_removal_changes_a_files_identity(tmp_path, number):
    (file := tmp_path / "m.gguf").write_text("one")
    identities = FileIdentities()
    first = identities.of(file)

    with mock.patch.object(Path, "stat", side_effect=OSError(number, "unreadable")):
        assert identities.of(file) == first
    file.write_text("another")
    assert identities.of(file) not in (first, None)
    file.unlink()
    assert identities.of(file) is None
