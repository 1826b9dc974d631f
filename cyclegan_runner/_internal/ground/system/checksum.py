"""The checksum that tells whether files still hold the same bytes."""

import hashlib
from pathlib import Path


def sha256_of(*files: str | Path) -> str:
    """Returns one digest of all these files' bytes, in hex."""
    digest = hashlib.sha256()
    for path in files:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
