"""From the files, folders and patterns that a user names to the documents in them."""

import glob
import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ablatory.corpus.formats import Format, format_of
from ablatory.errors import InputError

Paths = str | Path | Iterable[str | Path]

_CLUTTER = {"__macosx", "__pycache__", "node_modules", "thumbs.db", "desktop.ini", "icon\r"}
# A folder that holds all the files of one of these groups was written by a program.
_OUTPUT_MARKERS = (
    {"dataset.json", "train.bin"},
    {"run.json", "config.yaml"},
    {".run"},
    {"study.json", "runs"},
    {".study"},
    {"train.bin", "val.bin"},
    {"pyvenv.cfg"},
)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # relative to what the user named, so that it survives a move
    format: Format | None

    def files(self) -> list[tuple[str, Path]]:
        """Each name and file. A book that is kept as a folder has many."""
        if not self.path.is_dir():
            return [(self.name, self.path)]
        return [(f"{self.name}/{_name(file, self.path)}", file) for file in _walk(self.path, None)]


def find_sources(paths: Paths, exclude: Path | None = None) -> list[Source]:
    """Each file once, by name. Nothing under `exclude` is found by searching."""
    given = [paths] if isinstance(paths, str | Path) else list(paths)
    excluded = exclude.resolve() if exclude else None
    formats: dict[Path, Format | None] = {}
    roots = []
    for entry in given:
        for path, named in _expand(entry):
            roots.append(path if _is_folder(path) else path.parent)
            if named and not _is_folder(path):
                formats[path] = format_of(path, named=True)
            elif named or not _within_output(path, excluded):
                files = _walk(path, excluded) if _is_folder(path) else [path]
                formats |= {file: format_of(file) for file in files if file not in formats}
    if not formats:
        raise InputError(
            f"No documents were found in {', '.join(map(str, given)) or 'an empty list'}. "
            "Give files or folders of text, PDF, EPUB, HTML, DOCX, JSONL, CSV or Parquet."
        )
    same_drive = len({root.anchor for root in roots}) == 1
    base = Path(os.path.commonpath(roots)) if same_drive else None
    distinct = {os.path.realpath(path): path for path in sorted(formats, reverse=True)}
    sources = [Source(path, _name(path, base), formats[path]) for path in distinct.values()]
    return sorted(sources, key=lambda source: source.name)


def _expand(entry: str | Path) -> list[tuple[Path, bool]]:
    """The paths that an argument stands for, and whether it spelt them out."""
    text = os.path.expanduser(entry)  # noqa: PTH111 (Path's raises on a name such as "~x")
    if os.path.lexists(text):
        return [(_absolute(text), True)]
    if matches := glob.glob(text, recursive=True):  # noqa: PTH207 (patterns may be absolute)
        return [(_absolute(match), False) for match in matches]
    raise InputError(f"{entry} does not exist, and matches no file. Check the path.")


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)


def _is_folder(path: Path) -> bool:
    """Of documents, unlike a book that is kept unzipped."""
    is_book = path.suffix.lower() == ".epub" and os.path.lexists(path / "META-INF/container.xml")
    return path.is_dir() and not is_book


def _belongs_to_page(folder: Path) -> bool:
    """A browser saves the scripts, styles and pictures of "a.html" in "a_files"."""
    page = folder.name.removesuffix("_files")
    beside = (folder.with_name(page + end) for end in (".html", ".htm"))
    return page != folder.name and any(map(os.path.lexists, beside))


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in _CLUTTER


def _is_output(folder: Path) -> bool:
    return any(all(os.path.lexists(folder / name) for name in group) for group in _OUTPUT_MARKERS)


def _within_output(match: Path, excluded: Path | None) -> bool:
    if _is_clutter(match.name) or (excluded and match.resolve().is_relative_to(excluded)):
        return True
    return _is_output(match if match.is_dir() else match.parent)


def _walk(root: Path, excluded: Path | None) -> Iterator[Path]:
    """Follows links to folders, visiting each folder once."""
    seen = {excluded}
    folders = [root]
    while folders:
        folder = folders.pop()
        if (real := folder.resolve()) in seen or (folder != root and _is_output(folder)):
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir(), reverse=True)
        except OSError as error:
            raise InputError(
                f"{folder} cannot be listed ({error.strerror}). Fix that, or leave it out."
            ) from None
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            if _is_folder(entry) and not _belongs_to_page(entry):
                folders.append(entry)
            else:
                yield entry


def _name(path: Path, base: Path | None) -> str:
    """The same in any locale, and on macOS, which stores accents decomposed."""
    relative = path.relative_to(base) if base else path
    return unicodedata.normalize("NFC", os.fsencode(relative.as_posix()).decode(errors="replace"))
