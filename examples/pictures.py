"""What the examples do with a finished figure."""

import argparse
import io
from pathlib import Path

from matplotlib import pyplot
from PIL import Image


def show_or_save(figure, name):
    """Open a window, or with ``--save FOLDER`` write ``FOLDER/name.png``."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the picture here")
    folder = parser.parse_args().save
    if folder is None:
        pyplot.show()
        return
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture := io.BytesIO(), dpi=90)
    # A palette makes the file a quarter of the size.
    Image.open(picture).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        folder / f"{name}.png", optimize=True
    )
