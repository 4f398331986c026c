import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.files import (
    find_files,
    refuse_to_replace,
    remove_partial_files,
    replacing,
    sole_writer,
    write_whole,
)


def make(folder, *names):
    for name in names:
        write_whole(folder / name, name)
    return [str(folder / name) for name in names]


def test_files_folders_and_globs_are_listed_once_each(tmp_path):
    found = make(tmp_path, "a/1.nc", "a/deep/2.nc", "b/3.nc", "c [2020]/4.nc")
    make(tmp_path, "a/.hidden", "a/.git/5.nc", "b/6.txt")
    given = [tmp_path / "c [2020]", tmp_path / "a", tmp_path / "b/*.nc", tmp_path / "a/1.nc"]

    assert find_files(given) == found


def test_a_cube_is_one_file_and_a_loop_of_links_ends(tmp_path):
    make(tmp_path, "cube.zarr/chunk")
    (tmp_path / "loop").symlink_to(tmp_path)

    assert find_files(tmp_path) == [str(tmp_path / "cube.zarr")]


def test_a_path_that_matches_nothing_is_named(tmp_path):
    with pytest.raises(RainmapError, match="absent: no such file or folder"):
        find_files([tmp_path, tmp_path / "absent"])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "map.tif"
    target.write_text("old")

    def fail_halfway():
        with replacing(target) as partial:
            partial.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()

    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(target, "old")]


def test_only_rainmaps_own_partial_files_are_swept(tmp_path):
    kept = make(tmp_path, ".users.partial", "map.tif")
    never_finished = replacing(tmp_path / "deep/map.tif")
    never_finished.__enter__().write_text("half")

    remove_partial_files(tmp_path)

    assert sorted(str(path) for path in tmp_path.rglob("*") if path.is_file()) == kept


def test_replacing_needs_permission(tmp_path):
    (existing,) = make(tmp_path, "model")

    refuse_to_replace(existing, overwrite=True)
    with pytest.raises(RainmapError, match="add overwrite=True"):
        refuse_to_replace(existing, overwrite=False)
    with pytest.raises(RainmapError, match="is a folder"):
        refuse_to_replace(tmp_path, overwrite=True)


def test_a_lock_keeps_others_out_and_leaves_no_trace(tmp_path):
    folder = tmp_path / "new/maps"
    lock = folder / "records/lock"

    with sole_writer(lock, folder):
        for _ in range(2):  # a refusal must not free the lock
            with pytest.raises(RainmapError, match="Another rainmap"), sole_writer(lock, folder):
                pass

    assert not list(tmp_path.iterdir())
