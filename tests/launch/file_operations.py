"""A program that does seeded random things to the files below it, and prints all that it can see of the results.

Usage: file_operations.py SEED COUNT. With a count of 0 it goes on until it is killed.
"""

import contextlib
import io
import itertools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

NAMES = [
    "a",
    "b",
    "new",
    "d",
    "d/a",
    "d/new",
    "d/e",
    "d/e/a",
    "empty",
    "empty/new",
    "link",
    "dlink",
    "dlink/a",
    "new/a",
]


def populate(root):
    (root / "d" / "e").mkdir(parents=True)
    (root / "empty").mkdir()
    for name in ("a", "b", "d/a", "d/e/a"):
        (root / name).write_text(f"original {name}\n")
    (root / "link").symlink_to("d/a")
    (root / "dlink").symlink_to("d")


def write(path, mode, text):
    with open(path, mode) as file:
        return file.write(text), file.name


def write_raw(path, text):
    with io.FileIO(path, "w") as file:
        file.write(text.encode())


def save_atomically(path, text):
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write(text)
    try:
        os.replace(file.name, path)
    finally:
        Path(file.name).unlink(missing_ok=True)


def in_folder(folder, text):
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.rename("a", "new", src_dir_fd=descriptor, dst_dir_fd=descriptor)
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def after_entering(folder, text):
    home = os.getcwd()
    os.chdir(folder)
    try:
        return write("a", "a", text), os.path.exists("../b")
    finally:
        os.chdir(home)


def in_child(path, text):
    if (child := os.fork()) == 0:
        try:
            write(path, "a", text)
        finally:
            os._exit(0)
    os.waitpid(child, 0)


OPERATIONS = {
    "write": lambda p, q, t: write(p, "w", t),
    "append": lambda p, q, t: write(p, "a", t),
    "update": lambda p, q, t: write(p, "r+", t),
    "create": lambda p, q, t: write(p, "x", t),
    "raw": lambda p, q, t: write_raw(os.fsencode(p), t),
    "write_text": lambda p, q, t: Path(p).absolute().write_text(t),
    "touch": lambda p, q, t: Path(p).touch(),
    "atomic": lambda p, q, t: save_atomically(p, t),
    "truncate": lambda p, q, t: os.truncate(p, 3),
    "chmod": lambda p, q, t: os.path.isfile(p) and os.chmod(p, 0o700),
    "remove": lambda p, q, t: os.remove(path=p),
    "rmdir": lambda p, q, t: Path(p).rmdir(),
    "rmtree": lambda p, q, t: shutil.rmtree(p),
    "mkdir": lambda p, q, t: os.mkdir(p + "/"),
    "makedirs": lambda p, q, t: os.makedirs(p, exist_ok=True),
    "rename": lambda p, q, t: os.rename(p, q),
    "replace": lambda p, q, t: Path(p).replace(q),
    "move": lambda p, q, t: os.path.isfile(p) and shutil.move(p, q),
    "copy": lambda p, q, t: shutil.copy2(p, q),
    "symlink": lambda p, q, t: os.symlink("b", p),
    "descriptor": lambda p, q, t: in_folder(p, t),
    "chdir": lambda p, q, t: after_entering(p, t),
    "child": lambda p, q, t: in_child(p, t),
}


def seen(folder="."):
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    assert [entry.name for entry in entries] == sorted(os.listdir(folder))
    for entry in entries:
        if entry.is_symlink():
            is_file = False
            with contextlib.suppress(OSError):  # The link may lead to itself.
                is_file = entry.is_file()
            yield entry.path, os.readlink(entry), is_file and Path(entry).read_text()
        elif entry.is_dir():
            yield entry.path, list(seen(entry.path))
        else:
            yield entry.path, Path(entry).read_text(), entry.stat().st_size, os.access(entry, os.X_OK)


def main(seed, count):
    chance = random.Random(seed)
    for number in range(count) if count else itertools.count():
        name, first, second = chance.choice(sorted(OPERATIONS)), chance.choice(NAMES), chance.choice(NAMES)
        try:
            result = OPERATIONS[name](first, second, f"{number}")
        except OSError:  # Where several things are wrong, the system may name another first.
            result = "refused"
        print(name, first, second, result, list(seen()) if count else "", flush=True)


if __name__ == "__main__":
    first_seed, count = map(int, sys.argv[1:3])
    top = os.getcwd()
    for offset, root in enumerate(sys.argv[3:]):
        os.chdir(os.path.join(top, root))
        main(first_seed + offset, count)
