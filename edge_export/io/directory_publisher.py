"""Replacing a model of several files in a directory that may also contain the user's files.

The replacement is a transaction with an undo journal: `backup/` has a hard link to each file that it overwrites or
deletes, and `added/` has an empty marker for each file that it creates. Renaming the journal into the directory
begins the transaction, and renaming it out commits. An error rolls back at once; after a kill, the next export does.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edge_export.io.file_locks import hold_lock
from edge_export.io.staging import list_files_recursively, report_write_errors

_LOCK, _JOURNAL = ".noxla-lock", ".noxla-journal"
_BACKUP, _ADDED = "backup", "added"


def check_not_file(path: Path, description: str) -> None:
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"{path} is a file, and {description} must be a directory.")


@dataclass(frozen=True)
class DirectoryPublisher:
    """Publishes the models of one format.

    Attributes:
        description: the format's name in error messages.
        main_file: the name of the file that a runtime opens first, and which refers to the others.
        list_model_files: returns the files of the model in a directory, with `main_file` last.
        check_conflicts: raises if publishing to a directory would overwrite a file of the user's.
        has_content_addressed_weights: whether the previous `main_file` stays valid while the new files are moved in.
            If not, it is deleted first, so that no graph is ever loaded with another model's weights.
    """

    description: str
    main_file: str
    list_model_files: Callable[[Path], Sequence[Path]]
    check_conflicts: Callable[[Path], None]
    has_content_addressed_weights: bool

    def check_destination(self, directory: Path) -> None:
        """Recover `directory` from an interrupted export, and raise if a model cannot be published there."""
        check_not_file(directory, self.description)
        if directory.exists():
            with self._lock_and_recover(directory):
                self.check_conflicts(directory)

    def publish(self, staged: Path, directory: Path) -> None:
        if not directory.exists():
            try:
                staged.rename(directory)
                return
            except OSError:
                if not directory.is_dir():  # If it is, a concurrent export has just created it.
                    raise
        with self._lock_and_recover(directory):
            self.check_conflicts(directory)
            try:
                self._replace_files(staged, directory)
            except BaseException:
                with suppress(OSError):  # The journal remains for the next export.
                    self._roll_back(directory)
                raise

    @contextmanager
    def _lock_and_recover(self, directory: Path) -> Iterator[None]:
        with report_write_errors(directory), hold_lock(directory / _LOCK):
            self._roll_back(directory)
            yield

    def _replace_files(self, staged: Path, directory: Path) -> None:
        new_names, old_names = (
            [file.relative_to(root) for file in self.list_model_files(root)] for root in (staged, directory)
        )
        staged_journal = staged.with_name(_JOURNAL)
        for name in {*new_names, *old_names}:
            if (directory / name).exists():
                _link_or_copy(directory / name, _create_parent(staged_journal / _BACKUP / name))
            else:
                _create_parent(staged_journal / _ADDED / name).touch()
        journal = staged_journal.rename(directory / _JOURNAL)
        self._move_files(staged, directory, new_names)
        for name in set(old_names) - set(new_names):
            (directory / name).unlink()
        journal.rename(staged_journal)

    def _roll_back(self, directory: Path) -> None:
        """Undo an uncommitted transaction, if there is one. Safe to interrupt and to repeat."""
        journal = directory / _JOURNAL
        if not journal.exists():
            return
        backup_names, added_names = (
            [file.relative_to(root) for file in list_files_recursively(root)]
            for root in (journal / _BACKUP, journal / _ADDED)
        )
        self._move_files(journal / _BACKUP, directory, backup_names)
        for name in added_names:
            (directory / name).unlink(missing_ok=True)
        shutil.rmtree(journal)

    def _move_files(self, source: Path, directory: Path, names: Sequence[Path]) -> None:
        main_name = Path(self.main_file)
        if main_name in names and not self.has_content_addressed_weights:
            (directory / main_name).unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: name == main_name):
            (source / name).replace(_create_parent(directory / name))


def _create_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        destination.hardlink_to(source)
    except OSError, NotImplementedError:  # The file system has no hard links.
        shutil.copy2(source, destination)
