"""Moving a fetched artifact from the staging directory to its destination."""

import errno
import fnmatch
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.confine import Confined, Owner
from trimtab_agent.files.threads import Checkpoint


@dataclass(frozen=True)
class ArtifactDestination:
    files: Confined
    path: str
    is_file: bool  # the path names the file itself, not a directory to fill
    owner: Owner | None


def install(tree: Path, subdirectory: str, to: ArtifactDestination, checkpoint: Checkpoint) -> None:
    """Move `tree`, or the part that `subdirectory` matches, and merge it with existing files."""
    chosen = _choose(tree, subdirectory)
    if chosen.is_dir():
        staged = Confined(chosen)
        members = dict(staged.tree("."))
    else:
        staged = Confined(chosen.parent)
        members = {chosen.name: chosen.stat()}
    if to.is_file:
        found = [path for path, status in members.items() if not stat.S_ISDIR(status.st_mode)]
        if len(found) != 1 or not stat.S_ISREG(members[found[0]].st_mode):
            raise ArtifactError(f'mode "file" needs one regular file, and it holds {len(found)}')
        _move_file(staged, found[0], to, to.path)
        return
    to.files.make_directory(to.path, owner=to.owner)
    for path, status in members.items():
        checkpoint()
        if stat.S_ISLNK(status.st_mode):
            # The link may point anywhere, as a task's own links may. That is safe, because
            # `Confined` never follows a link out of its root.
            to.files.make_link(f"{to.path}/{path}", staged.read_link(path), to.owner)
        elif stat.S_ISDIR(status.st_mode):
            to.files.make_directory(f"{to.path}/{path}", stat.S_IMODE(status.st_mode), to.owner)
        else:
            _move_file(staged, path, to, f"{to.path}/{path}")


def _choose(tree: Path, pattern: str) -> Path:
    """Return the one path that a `//subdirectory` pattern matches. Symbolic links never match."""
    matches = [tree]
    for part in PurePosixPath(pattern).parts:
        matches = [
            child
            for parent in matches
            if parent.is_dir()
            for child in parent.iterdir()
            if not child.is_symlink()
            and (child.name == part or fnmatch.fnmatchcase(child.name, part))
        ]
    if len(matches) != 1:
        raise ArtifactError(f"//{pattern} must match one path in it, and matches {len(matches)}")
    return matches[0]


def _move_file(staged: Confined, path: str, to: ArtifactDestination, new_path: str) -> None:
    with (
        staged.locate(path) as old,
        to.files.locate(new_path, parents=True, owner=to.owner) as new,
    ):
        if to.owner:
            os.chown(old.name, *to.owner, dir_fd=old.directory)
        try:
            os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)
        except OSError as error:
            if error.errno != errno.EXDEV:  # secrets/ may be a file system of its own
                raise
            mode = stat.S_IMODE(staged.stat(path).st_mode)
            with staged.open(path) as source, to.files.create(new_path, mode, to.owner) as copy:
                shutil.copyfileobj(source, copy)
