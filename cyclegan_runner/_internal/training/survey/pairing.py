"""Decides whether files of like names are pairs. Equal names such as 1.jpg prove nothing, so it looks at them."""

from cyclegan_runner._internal.services.pictures.halves import has_seams
from cyclegan_runner._internal.services.pictures.likeness import fit_of
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Example, Examples
from cyclegan_runner.utils.errors import UsageError

_LOADER = "dataset.data_loader.type"
_PAIRED, _UNPAIRED = {_LOADER: "paired"}, {_LOADER: "cyclegan"}
_CHANCE, _FEWEST_UNRELATED = 0.7, 6  # A stranger beats half of the strangers, give or take so much in so few pairs.


def choose_pairing(choices: Choices, examples: Examples) -> None:
    """Chooses the paired loader under `extends: auto` if the files are pairs, and asks if that is in doubt."""
    config = choices.config
    is_open = config.exp.auto and choices.is_open(_LOADER) and choices.is_open("model.structure")
    if config.dataset.pairs_a or not examples.partners.correspond or not (is_open or choices.dataset.paired):
        return
    if config.dataset.screen:
        _refuse_if_apart(examples.all, is_open)
    if not is_open:
        return
    if not choices.is_open("dataset.match"):
        choices.choose("The patterns fit the same cases", _PAIRED)
        return
    fit = fit_of([(each.a.thumbnail, each.b.thumbnail) for each in examples.all])
    if folder := choices.dataset.pairs_folder("train"):
        if not fit.are_pairs and not has_seams(choices.dataset.some_files(folder)):
            raise undecided(
                f"the pictures in {folder} have no seam down the middle, and their halves do not show the same thing. "
                "If they are single pictures, put the two domains in trainA and trainB. Or are they pairs?",
                _PAIRED,
            )
    elif fit.are_pairs:
        choices.choose("Files of like names show the same thing", _PAIRED)
    elif fit.compared >= _FEWEST_UNRELATED and fit.rank < _CHANCE and _are_merely_numbered(choices, examples):
        choices.note(f"Files of the same number show different things, so they are no pairs (unless {_LOADER}=paired)")
    elif examples.all:
        one, other = (glimpse.reader.path for glimpse in (examples.all[0].a, examples.all[0].b))
        raise undecided(
            f"the names correspond, as in {one} and {other}, but only {fit.clear} of {fit.compared} such pairs clearly "
            "show the same thing at the same place. Is each the other's true translation (paired), or not (cyclegan)?",
            _PAIRED,
            _UNPAIRED,
        )


def _are_merely_numbered(choices: Choices, examples: Examples) -> bool:
    """Whether the names may be alike by chance. Scans that do not overlap could not be compared, so theirs may not."""
    are_comparable = all(
        each.a.reader.grid.matches(each.b.reader.grid) or not each.a.reader.grid.is_placed for each in examples.all
    )
    return examples.partners.may_be_chance and are_comparable and not choices.config.dataset.match


def _refuse_if_apart(examples: list[Example], may_be_unpaired: bool) -> None:
    """Refuses scans of which most are further from their partners than `model.align` reaches."""
    scans = [each for each in examples if each.a.reader.grid.unit == "mm" and each.patches][:_FEWEST_UNRELATED]
    matches = [each.a.match(each.b) for each in scans]
    apart = [(match, each) for match, each in zip(matches, scans, strict=True) if match.is_apart and match.best > 0.08]
    if 2 * len(apart) > len(scans):
        match, example = apart[0]
        cause = (
            f"most pairs lie too far apart to be aligned: {example.a.reader.path} and {example.b.reader.path} by about "
            f"{match.distance:.0f} mm. They seem to be in different frames of reference. Register each target to its "
            "input first, rigidly, as with 3D Slicer or elastix."
        )
        raise undecided(f"{cause} Or do without pairs.", _UNPAIRED) if may_be_unpaired else UsageError(cause)
