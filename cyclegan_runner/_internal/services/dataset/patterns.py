"""The patterns of `dataset.match`: which files are a domain's, which case each is of, and which make one picture."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cyclegan_runner._internal.ground.system.host import as_text
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix
from cyclegan_runner.utils.errors import UsageError, some_of

_MODALITY = re.compile(r"@([A-Z]+)$")


class Hit(NamedTuple):
    """What a pattern has found in a file's name."""

    case: str
    inner: str  # If the pattern names a folder: the file's path in it.
    channel: tuple[int, tuple[str | int, ...]]  # Sorts the files of one picture: by pattern, then by what `*` is.


class NamePatterns:
    """Patterns for file names, in which `{case}` is a case's name and `*` a channel's.

    A pattern may name a folder, and may leave out the extension. Letter case makes no difference, and `_` stands for
    a hyphen or a space too. A pattern that ends as `@MR` does takes the DICOM series of that modality, and its `*`
    stands for any folders.
    """

    def __init__(self, patterns: str | Sequence[str]) -> None:
        self.patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        parsed = [_MODALITY.split(pattern) for pattern in self.patterns]
        self.modalities = [parts[1] if len(parts) > 1 else "" for parts in parsed]
        self.needs_headers = any(self.modalities)
        self.stacks = len(self.patterns) > 1 or ("*" in self.patterns[0] and not self.needs_headers)
        self._expressions = [re.compile(_expression(parts[0], len(parts) > 1), re.IGNORECASE) for parts in parsed]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamePatterns) and self.patterns == other.patterns

    def __hash__(self) -> int:
        return hash(tuple(self.patterns))

    def __str__(self) -> str:
        return " and ".join(self.patterns)

    def hit(self, name: str, modality: str | None = None) -> Hit | None:
        """Returns the first pattern's match for a name, or None.

        `name` is relative to the folder that the patterns start in. Without a `modality`, it goes by the name alone.
        """
        name = as_text(name)
        for number, expression in enumerate(self._expressions):
            if (wanted := self.modalities[number]) and modality not in (None, wanted):
                continue
            if found := expression.fullmatch(name) or expression.fullmatch(split_suffix(name)[0]):
                if wanted:
                    return Hit(found["case"], "", (number, ()))
                wild = "/".join(text for key, text in found.groupdict().items() if key.startswith("wild"))
                in_natural_order = tuple(int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", wild))
                return Hit(found["case"], found["inner"] or "", (number, in_natural_order))
        return None

    def hit_anywhere(self, path: str | os.PathLike[str], modality: str | None = None) -> Hit | None:
        """Matches each ending of the path, the shortest first. The folders before the match become part of the case."""
        parts = os.path.abspath(path).split("/")
        for start in reversed(range(len(parts))):
            if hit := self.hit("/".join(parts[start:]), modality):
                return hit._replace(case="/".join([*parts[:start], hit.case]))
        return None

    def pictures(self, hits: Iterable[tuple[str, Hit]], series: set[str]) -> dict[str, list[str]]:
        """Returns the files of each picture in the order of their channels, by the picture's stem.

        `series` has the files that stand for a whole DICOM series.
        """
        found: dict[str, list[tuple[Hit, str]]] = {}
        for name, hit in hits:
            inner = os.path.dirname(hit.inner) if name in series else split_suffix(hit.inner)[0]
            found.setdefault(f"{hit.case}/{inner}".rstrip("/"), []).append((hit, name))
        wanted = max(map(len, found.values()), default=0)
        for stem, files in found.items():
            files.sort(key=lambda file: file[0].channel)
            names = some_of(name for _, name in files)
            if len({hit.channel for hit, _ in files}) < len(files):
                raise UsageError(f"dataset.match: {self} fits several files of {stem}: {names}. Make it more exact.")
            if len(files) < max(wanted, len(self.patterns)):
                raise UsageError(f"dataset.match: {stem} lacks a channel of {self}. It has only {names}.")
        return {stem: [name for _, name in files] for stem, files in found.items()}


def _expression(pattern: str, spans_folders: bool) -> str:
    pieces = re.split(r"(\{case\}|\*)", pattern.removeprefix("./").rstrip("/"))
    first_case = pieces.index("{case}")
    for number, piece in enumerate(pieces):
        case = "(?P<case>[^/]+)" if number == first_case else "(?P=case)"
        wild = ".*" if spans_folders else f"(?P<wild{number}>[^/]*)"
        pieces[number] = {"{case}": case, "*": wild}.get(piece, re.escape(piece).replace("_", "[-_ ]"))
    return "".join(pieces) + "(?:/(?P<inner>.+))?"
