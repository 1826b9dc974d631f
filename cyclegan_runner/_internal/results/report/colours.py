"""The colour of each run, in its curves and beside its name."""

_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2")
HIGHLIGHTED = len(_COLOURS)  # So many runs get a colour and a name. The rest are grey.


def colour(number: int) -> str:
    return _COLOURS[number] if number < HIGHLIGHTED else "#bfbfbf"
