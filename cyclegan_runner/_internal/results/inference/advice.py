"""Words a reader's error for those who translate. Readers name keys of a training config, which they cannot set."""

import re

from cyclegan_runner._internal.ground.wording import flag


def for_translating(error: Exception) -> str:
    """Returns the error's message, with the option of `translate` in place of each key."""
    limit = "--max-megapixels" if flag("max_megapixels").startswith("--") else "max_megapixels"
    message = re.sub(r"but (\d+) are expected \(dataset\.channels\)", r"but the model takes \1", str(error))
    for key, option in {
        "set dataset.pages: slices (--pages in translate)": f"pass {flag('pages', 'slices')}",
        "dataset.pages is channels (--pages in translate)": f"you pass {flag('pages', 'channels')}",
        "dataset.max_megapixels, or --max-megapixels in translate": limit,
    }.items():
        message = message.replace(key, option)
    return message
