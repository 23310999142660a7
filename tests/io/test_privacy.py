"""Nobody can read a draft, or the file that it becomes, who could not read the file before."""

import os
import stat
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import cloud

from arraypca import PCA, save

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes or groups")

X = cloud(300, 8)
MODEL = PCA(2).fit(X)
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"


@pytest.fixture(autouse=True)
def _in_an_open_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = os.umask(0o022)
    yield
    os.umask(mask)


@pytest.fixture
def modes_at_creation(monkeypatch):
    modes, real_open = [], os.open

    def spy(path, flags, *arguments, **options):
        descriptor = real_open(path, flags, *arguments, **options)
        if flags & os.O_EXCL and str(path).endswith(".partial"):
            modes.append(mode_of(descriptor))
        return descriptor

    monkeypatch.setattr(os, "open", spy)
    return modes


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)  # noqa: PTH116  (it may be a descriptor)


def existing(name, mode):
    (path := Path(name)).touch()
    path.chmod(mode)
    return path


def in_another_group(path):
    own = path.stat().st_gid
    groups = [own + 1] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {own})
    if not groups:
        pytest.skip("this user is in only one group")
    os.chown(path, -1, groups[0])
    return groups[0]


def let_one_more_user_read(path, name):
    """Set the list user::rw-, user:4321:r--, group::---, mask::r--, other::---."""
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    return acl


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
@pytest.mark.parametrize(
    "write", [lambda path: save(MODEL, path), lambda path: MODEL.transform(X, out=path)]
)
def test_a_draft_is_private_until_it_takes_the_old_mode(modes_at_creation, write, mode):
    write(existing("result", mode))
    assert modes_at_creation == [0o600]
    assert mode_of("result") == mode


def test_a_new_file_follows_the_umask():
    save(MODEL, "model")
    assert mode_of("model") == 0o644


def test_every_draft_and_scratch_file_of_a_command_is_private(modes_at_creation, run):
    np.save("x.npy", X)
    save(MODEL, model := existing("model.safetensors", 0o640))
    scores = existing("scores.parquet", 0o600)
    run(f"fit x.npy -o {scores} --model {model} --force")
    assert len(modes_at_creation) > 3  # those of the outputs, and those within them
    assert set(modes_at_creation) == {0o600}
    assert (mode_of(scores), mode_of(model)) == (0o600, 0o640)


def test_the_group_is_kept():
    group = in_another_group(path := existing("model", 0o640))
    save(MODEL, path)
    assert (path.stat().st_gid, mode_of(path)) == (group, 0o640)


@pytest.mark.parametrize(("before", "after"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_group_that_cannot_be_kept_passes_on_no_rights(monkeypatch, before, after):
    def refuse(*arguments):
        raise PermissionError

    in_another_group(path := existing("model", before))
    monkeypatch.setattr(os, "chown", refuse)
    save(MODEL, path)
    assert mode_of(path) == after


def test_an_access_control_list_is_kept():
    """Without it, the mode would show the other user's rights as those of the group."""
    acl = let_one_more_user_read(path := existing("model", 0o600), ACCESS)
    save(MODEL, path)
    assert os.getxattr(path, ACCESS) == acl


def test_the_list_of_the_folder_is_not_added():
    path = existing("model", 0o640)
    let_one_more_user_read(".", DEFAULT)
    save(MODEL, path)
    assert ACCESS not in os.listxattr(path)
