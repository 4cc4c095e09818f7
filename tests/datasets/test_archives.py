"""Datasets as zip and tar files."""

import io
import os
import shutil
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from dataset_builders import (
    CLEAN,
    LABELS,
    coco_document,
    load,
    make_dataset,
    make_split,
    put,
    put_json,
    rows_of,
    snapshot,
)

from yolo_eval.core.errors import InputError


def pack(folder, kind="zip", wrapped=True):
    place = (folder.parent, folder.name) if wrapped else (folder, ".")
    return folder.with_name(os.path.basename(shutil.make_archive(str(folder), kind, *place)))


def tar_of(path, *members):
    """Members are (name, type, link target)."""
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member, io.BytesIO())
    return path


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_is_read_without_a_write_beside_it(tmp_path, kind, wrapped):
    make_dataset(tmp_path / "é 数据", yaml="val: ../valid/images\nnames: [cat, dog]")
    put(tmp_path / "é 数据/__MACOSX/._data.yaml", b"\0")
    archive = pack(tmp_path / "é 数据", kind, wrapped)
    before = snapshot(tmp_path)
    assert rows_of(load(archive)) == CLEAN
    assert snapshot(tmp_path) == before


def test_the_archives_copy_is_scored_even_where_its_yaml_names_the_original(tmp_path):
    folder = tmp_path / "set"
    make_dataset(folder, yaml=f"path: {folder}\nval: valid/images\nnames: [cat, dog]")
    archive = pack(folder)
    put(folder / "valid/labels/a.txt", "")
    assert rows_of(load(archive)) == CLEAN


def test_a_changed_archive_is_never_stale(tmp_path):
    make_dataset(tmp_path / "set")
    archive = pack(tmp_path / "set", "tar")
    assert rows_of(load(archive)) == CLEAN
    status = archive.stat()
    put(archive, archive.read_bytes().replace(LABELS["b"].encode(), b"0" + LABELS["b"][1:].encode()))
    os.utime(archive, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert rows_of(load(archive))["b"][0][0] == 0


def test_several_runs_unpack_at_once(tmp_path, workplace):
    make_dataset(tmp_path / "set")
    with ThreadPoolExecutor(4) as pool:
        assert [rows_of(dataset) for dataset in pool.map(load, [pack(tmp_path / "set")] * 4)] == [CLEAN] * 4
    assert len(os.listdir(workplace / "cache/yolo_eval/archives")) == 1


def test_an_archive_of_images_with_its_json_inside(tmp_path):
    make_split(tmp_path / "set", dict.fromkeys(LABELS))
    put_json(tmp_path / "set/truth.json", coco_document())
    assert rows_of(load(pack(tmp_path / "set"), annotations="truth.json")) == CLEAN


def test_links_within_a_tar_work(tmp_path):
    make_dataset(tmp_path / "set")
    images = tmp_path / "set/valid/images"
    (images / "b.jpg").unlink(), (images / "c.jpg").unlink()
    (images / "b.jpg").symlink_to("a.jpg"), (images / "c.jpg").hardlink_to(images / "a.jpg")
    assert rows_of(load(pack(tmp_path / "set", "gztar"))) == CLEAN


def test_a_zip_made_on_windows_with_backslashes(tmp_path):
    folder = make_dataset(tmp_path / "set").parent
    with zipfile.ZipFile(archive := tmp_path / "SET.ZIP", "w") as file:
        for path in folder.rglob("*.*"):
            file.writestr(str(path.relative_to(tmp_path)).replace("/", "\\"), path.read_bytes())
    assert rows_of(load(archive)) == CLEAN


@pytest.mark.parametrize(
    "name", ["../../../escaped.txt", "a/../../escaped.txt", "..\\escaped.txt", "C:escaped.txt", None]
)
def test_no_member_lands_outside(tmp_path, workplace, name):
    name = name or str(tmp_path / "escaped.txt")
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as file:
        file.writestr(name, "")
    for archive in (tmp_path / "x.zip", tar_of(tmp_path / "x.tgz", (name, tarfile.REGTYPE, ""))):
        with pytest.raises(InputError, match="outside its folder"):
            load(archive)
    assert [*tmp_path.rglob("*escaped*"), *workplace.rglob("*escaped*")] == []
    assert os.listdir(workplace / "cache/yolo_eval/archives") == []


def test_no_link_leads_outside(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as file:
        link = zipfile.ZipInfo("door")
        link.external_attr = stat.S_IFLNK << 16
        file.writestr(link, str(outside))
        file.writestr("door/escaped.txt", "")
    through = ("door/escaped.txt", tarfile.REGTYPE, "")
    for archive in [
        tmp_path / "x.zip",
        tar_of(tmp_path / "1.tgz", ("door", tarfile.SYMTYPE, str(outside)), through),
        tar_of(tmp_path / "2.tgz", ("here", tarfile.SYMTYPE, "."), ("here/door", tarfile.SYMTYPE, "..")),
        tar_of(tmp_path / "3.tgz", ("a.txt", tarfile.LNKTYPE, str(put(tmp_path / "secret", "")))),
    ]:
        with pytest.raises(InputError, match="leads outside"):
            load(archive)
    assert os.listdir(outside) == []


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar", "bztar", "xztar"])
@pytest.mark.parametrize("damage", ["cut-short", "web page", "empty"])
def test_a_broken_archive_leaves_nothing(tmp_path, workplace, kind, damage):
    make_dataset(tmp_path / "set")
    archive = pack(tmp_path / "set", kind)
    content = archive.read_bytes()
    put(
        archive, {"cut-short": content[: len(content) // 1024 * 512], "web page": b"<html>" * 200, "empty": b""}[damage]
    )
    with pytest.raises(InputError, match=f"(is|is a|damaged,) {damage}"):
        load(archive)
    assert os.listdir(workplace / "cache/yolo_eval/archives") == []


def test_a_yamls_path_may_be_an_archive(tmp_path):
    make_split(tmp_path / "set")
    pack(tmp_path / "set", wrapped=False)
    shutil.rmtree(tmp_path / "set")
    assert rows_of(load(put(tmp_path / "data.yaml", "path: set.zip\nval: valid/images\nnc: 2"))) == CLEAN


def test_the_yaml_may_lie_one_folder_down(tmp_path):
    make_dataset(tmp_path / "set/inner")
    put(tmp_path / "set/README.txt", "")
    assert load(pack(tmp_path / "set")).names == ["cat", "dog"]


DAMAGE = {
    "a label removed": lambda folder: (folder / "valid/labels/a.txt").unlink(),
    "a label emptied": lambda folder: put(folder / "valid/labels/a.txt", ""),
    "an image cut short": lambda folder: os.truncate(folder / "valid/images/a.jpg", 100),
    "a folder removed": lambda folder: shutil.rmtree(folder / "valid/labels"),
    "every file removed": lambda folder: [path.unlink() for path in list(folder.rglob("*")) if path.is_file()],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_copy_that_a_cleaner_damaged_is_mended(tmp_path, workplace, capsys, damage):
    make_dataset(tmp_path / "set")
    archive = pack(tmp_path / "set", wrapped=False)
    load(archive)
    (copy,) = (workplace / "cache/yolo_eval/archives").iterdir()
    DAMAGE[damage](copy)
    with ThreadPoolExecutor(3) as pool:
        assert [(rows_of(each), list(each.skipped)) for each in pool.map(load, [archive] * 3)] == [(CLEAN, [])] * 3
    assert (copy / "valid/images/a.jpg").read_bytes() == (tmp_path / "set/valid/images/a.jpg").read_bytes()
    assert "unpacked again" in capsys.readouterr().err
    load(archive)
    assert "unpacked again" not in capsys.readouterr().err
