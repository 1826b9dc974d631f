"""Times the survey of a folder of many photos: python benchmarks/survey.py path/to/photos [--count 100000]"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cyclegan_runner._internal.ground.config.request import make_request  # noqa: PLC2701
from cyclegan_runner._internal.services.dataset.dataset import Dataset  # noqa: PLC2701
from cyclegan_runner._internal.training.survey.survey import surveyed  # noqa: PLC2701


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs, which are copied again and again")
    parser.add_argument("--count", type=int, default=100_000)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, "trainA"), Path(root, "trainB")]
        for folder in folders:
            folder.mkdir()
        for number, photo in zip(range(flags.count), itertools.cycle(sorted(flags.photos.glob("*.jpg")))):
            shutil.copyfile(photo, folders[number % 2] / f"{number}.jpg")
        settings = {"extends": "auto", "dataset": {"path": root}}
        request = make_request(settings, {}, horovod=False, gpus=1, checkpoint=0, cpu=True)
        began = time.monotonic()
        surveyed(request, Dataset(request.config.dataset))
        print(f"The survey of {flags.count:,} photos took {time.monotonic() - began:.1f} s.")


if __name__ == "__main__":
    main()
