"""Pools the test scores of folds, of which each has held out other cases."""

from collections import Counter
from collections.abc import Mapping

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.results.evaluation.case_rows import Row, summary, with_baselines
from cyclegan_runner._internal.results.evaluation.judging import Subject, judged
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.utils.errors import UsageError, some_of


def pooled(folds: Mapping[str, Row], card: Card) -> Row:
    """Returns the scores of all held-out cases together, with their verdict. Set scores are means over the folds.

    `folds` has one direction's scores by the fold's name, and `card` is that of any fold's model.
    """
    rows = [{"group": name} | tree.without(each, "cases", "bands") for name, each in folds.items()]
    scores = summary(rows)
    scores["folds"] = scores.pop("cases")
    if all("cases" in each for each in folds.values()):
        cases = [case | {"fold": name} for name, each in folds.items() for case in each["cases"]]
        if twice := [
            name for (name, _), count in Counter((row["case"], row["checksum"]) for row in cases).items() if count > 1
        ]:
            raise UsageError(
                f"several folds have held out {some_of(twice)}, so the data changed between their starts. "
                "Train them anew, under another exp.name."
            )
        scores = tree.merge(scores, summary(sorted(cases, key=lambda row: row["case"])))
    else:
        counts = {"images", "labelled_images"}.intersection(*folds.values())
        scores |= {key: sum(each[key] for each in folds.values()) for key in counts}
    has_seen_pairs = bool(card.layout and card.layout.paired)
    return judged(with_baselines(scores), Subject(card.direction, "test", card.source, card.target, has_seen_pairs))
