"""Makes a `.keras` file open in older releases of Keras 3, which refuse arguments that they do not know."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

# Arguments that later releases added, with the defaults at which leaving them out changes nothing.
_ADDED_LATER = {
    "input_axes": None,
    "output_axes": None,
    "optional": False,
    "quantization_config": None,
    "ragged": False,
}


def copy_for_older_keras(source: Path, target: Path) -> None:
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        for member in archive.infolist():
            content = archive.read(member)
            if member.filename == "config.json":
                content = json.dumps(json.loads(content, object_hook=_simplified)).encode()
            copy.writestr(member, content)


def _simplified(item: dict[str, Any]) -> dict[str, Any]:
    config = item.get("config")
    if not (str(item.get("module")).partition(".")[0] == "keras" and isinstance(config, dict)):
        return item
    for name, default in _ADDED_LATER.items():
        if name in config and config[name] is default:
            del config[name]
    # Ops took no name. Keras numbers them itself (pad, pad_1, …), which is safe unless a layer has such a name.
    layers = config.get("layers", ())
    if not any(layer["class_name"] != "Pad" and re.fullmatch(r"pad(_\d+)?", layer.get("name", "")) for layer in layers):
        for layer in layers:
            if layer["class_name"] == "Pad":
                layer["config"].pop("name", None)
    return item
