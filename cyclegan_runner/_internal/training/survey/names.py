"""Finds the patterns in files' names: which part is the case, and which word says what the file shows."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from cyclegan_runner._internal.services.pictures.formats.table import split_suffix, suffix_of, suffixes_of

Parsed = tuple[str, str] | None  # A name's case, and the pattern that is left. None if the name has another form.
_LAST_WORD = re.compile(r"(?P<case>.+)(?P<role>[-_. ][^-_. ]+)")
_FIRST_WORD = re.compile(r"(?P<role>[^-_. ]+[-_. ])(?P<case>.+)")
MOST_ROLES = 8  # More kinds of name than this are cases or slices.
_VOLUMES = suffixes_of(lambda row: row.is_volume)
_FEWEST_PLANES = 3  # Two numbered names are more likely T1 and T2.
_INPUTS = "input inputs source src low lq lr noisy blur blurred blurry hazy"
_TARGETS = "target targets output gt truth groundtruth high hq hr clean clear sharp"
# The words for an input, and for its target, that leave no doubt about the direction.
_EVIDENT = [("mr mri t1 t1w t2 t2w cbct", "ct"), (_INPUTS, _TARGETS)]
_LIKELY_INPUTS = "t1 t1w plain native pre raw label labels"  # These only order the proposals.


def patterns_in(names: list[str]) -> dict[str, str]:
    """Finds the few patterns, such as `{case}_MR.nii.gz` or `{case}/T1`, that each fit the same cases.

    The result's keys are the words that tell them apart, such as `MR`.
    """
    ways = (_in_case_folders, _deep_in_case_folders, _in_groups_of_cases, _by_last_word, _by_first_word, _at_any_depth)
    readings = [_patterns_of(map(split, names)) for split in ways]
    return max(readings, key=lambda words: (bool(evident_pairs(words)), bool(words)))


def is_likely_input(word: str) -> bool:
    return "*" in word or word.startswith("MR ") or _says(word, f"{_LIKELY_INPUTS} {_INPUTS}")


def _patterns_of(splits: Iterable[Parsed]) -> dict[str, str]:
    cases: dict[str, set[str]] = defaultdict(set)
    for case, pattern in filter(None, splits):
        cases[pattern].add(case)
    cases = _with_planes_joined(_with_spellings_joined(cases))
    most = max(map(len, cases.values()), default=0)
    every = _by_word(sorted(cases))
    common = _by_word(sorted(pattern for pattern, fitting in cases.items() if 2 * len(fitting) > most))
    if 2 <= len(common) <= MOST_ROLES and set.intersection(*(cases[each] for each in common.values())):
        return common
    return every if len(every) == 2 and evident_pairs(every) else {}  # Unpaired cases, such as 1_MR and 2_CT.


def _by_word(patterns: list[str]) -> dict[str, str]:
    """Names each pattern by its last word, if that tells them apart. Numbers are slices or photos, and not roles."""
    names = [split_suffix(pattern.replace("{case}", ""))[0].lstrip("*/").strip("/-_. ") for pattern in patterns]
    last_words = [re.split("[-_./ ]", name)[-1] for name in names]
    words = last_words if len(set(last_words)) == len(names) else names
    return {word: pattern for word, pattern in zip(words, patterns, strict=True) if not word.isdecimal()}


def evident_pairs(words: Collection[str]) -> list[tuple[str, str]]:
    """Returns each (input, target) among the words whose direction leaves no doubt, such as MR and CT."""
    known = _EVIDENT + ([("a", "b")] if len(words) == 2 else [])
    if len(words) == 2:  # One telling word is then enough.
        for one, other in itertools.permutations(words):
            if (_says(one, _INPUTS) or _says(other, _TARGETS)) and not (_says(one, _TARGETS) or _says(other, _INPUTS)):
                return [(one, other)]
    sides = [[[word for word in words if _says(word, side)] for side in pair] for pair in known]
    return [pair for inputs, targets in sides for pair in itertools.product(inputs, targets)]


def _with_spellings_joined(cases: dict[str, set[str]]) -> dict[str, set[str]]:
    """Joins the patterns that differ only in letter case, a separator or the extension, under the commonest."""
    spellings = defaultdict(list)
    for pattern in sorted(cases, key=lambda pattern: -len(cases[pattern])):
        spellings[re.sub("[- ]", "_", split_suffix(pattern)[0].lower())].append(pattern)
    joined: dict[str, set[str]] = {}
    for patterns in spellings.values():
        fitting = set[str]().union(*map(cases.__getitem__, patterns))
        if len(fitting) < sum(len(cases[each]) for each in patterns):  # A case has several, so they are not the same.
            joined |= {each: cases[each] for each in patterns}
            continue
        name, suffix = split_suffix(patterns[0])
        name = re.sub("[- ]", "_", name) if len(patterns) > 1 else name
        joined[name + suffix * (len(set(map(suffix_of, patterns))) == 1)] = fitting
    return joined


def _with_planes_joined(cases: dict[str, set[str]]) -> dict[str, set[str]]:
    """Joins patterns such as `{case}_z0.png` to `{case}_z12.png` into one with a `*`, which stacks the files."""
    starred = {pattern: re.sub(r"(?<=[a-zA-Z])\d+(?=\.\D+$)", "*", pattern) for pattern in cases}
    counts, joined = Counter(starred.values()), defaultdict[str, set[str]](set)
    for pattern, fitting in cases.items():
        joined[starred[pattern] if counts[starred[pattern]] >= _FEWEST_PLANES else pattern] |= fitting
    return joined


def _in_case_folders(name: str) -> Parsed:
    case, *inner = name.split("/")
    return (case, f"{{case}}/{inner[0].replace(case, '{case}') if len(case) > 2 else inner[0]}") if inner else None


def _deep_in_case_folders(name: str) -> Parsed:
    """Parses a name as in BIDS: `sub-01/anat/sub-01_T1w.nii.gz`."""
    case, _, inner = name.partition("/")
    return (case, name.replace(case, "{case}")) if len(case) > 2 and "/" in inner and case in inner else None


def _in_groups_of_cases(name: str) -> Parsed:
    """Parses a name such as `head/patient1/mr.mha`, whose case is the second folder."""
    parts = name.split("/")
    return (parts[1], f"*/{{case}}/{parts[2]}") if len(parts) == 3 and suffix_of(name) in _VOLUMES else None


def _at_any_depth(name: str) -> Parsed:
    """Parses a name such as `sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz`, whose case is in the file's own name."""
    *folders, file = name.split("/")
    found = _by_last_word(file) if folders else None
    return found and (found[0], "*/" * len(folders) + found[1])


def _by_last_word(name: str) -> Parsed:
    stem, suffix = _top_name(name)
    return (found["case"], f"{{case}}{found['role']}{suffix}") if (found := _LAST_WORD.fullmatch(stem)) else None


def _by_first_word(name: str) -> Parsed:
    stem, suffix = _top_name(name)
    return (found["case"], f"{found['role']}{{case}}{suffix}") if (found := _FIRST_WORD.fullmatch(stem)) else None


def _top_name(name: str) -> tuple[str, str]:
    return (name.partition("/")[0], "") if "/" in name else split_suffix(name)


def _says(name: str, words: str) -> bool:
    return name.lower() in words.split()
