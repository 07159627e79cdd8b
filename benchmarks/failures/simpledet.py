"""An epoch in which the read of one late image never returns: its file is a silent pipe.

With `--once`, the real file is back for any later read, as when storage loses one request.
With `--sound`, every read returns, which shows what the batches should be.
"""

import os
import tempfile
import threading
from pathlib import Path

import cv2
import numpy as np
from torch.utils.data import DataLoader

from benchmarks.failures.training import CocoImages, arguments, train

IMAGES, BATCH, STUCK = 40, 2, 37


class Files:
    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        encoded = np.frombuffer((self.folder / f"{index}.jpg").read_bytes(), np.uint8)
        return cv2.resize(cv2.imdecode(encoded, cv2.IMREAD_COLOR), (320, 320))


def lay_out(folder, options):
    images = CocoImages(options.annotations, options.pictures)
    for index in range(IMAGES):
        cv2.imwrite(str(folder / f"{index}.jpg"), images.image(index))
    if options.sound:
        return
    stuck, real = folder / f"{STUCK}.jpg", folder / "real.jpg"
    stuck.rename(real)
    os.mkfifo(stuck)

    def come_back():
        os.open(stuck, os.O_WRONLY)  # It returns once a reader has come, who then waits for ever.
        real.rename(stuck)

    if options.once:
        threading.Thread(target=come_back, daemon=True).start()


def main():
    options = arguments()
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(folder := Path(scratch), options)
        train(lambda *_: DataLoader(Files(folder), BATCH, num_workers=options.workers), options)


if __name__ == "__main__":
    main()
