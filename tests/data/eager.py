"""A plain reference for the fused path: every step makes a whole new image, as other loaders do."""

import cv2
import numpy as np
from PIL import Image

from prefetchd.data.pipeline.staging import Stage
from prefetchd.data.scene import Blend, Scene
from prefetchd_client.protocol.layout import HeapBlock


class Eager:
    """`own` marks the pixels that are no padding. `edges` marks those beside a border."""

    resized, scaled, fitted, cropped = Scene.resized, Scene.scaled, Scene.fitted, Scene.cropped

    def __init__(self, pixels, fill, own=None, edges=None):
        self.height, self.width = pixels.shape[:2]
        self.pixels, self.fill = pixels, fill
        self.own = np.ones(pixels.shape[:2], bool) if own is None else own
        self.edges = np.zeros(pixels.shape[:2], np.float32) if edges is None else edges

    def mapped(self, change, width, height):
        matrix = np.reshape(change, (2, 3)).astype(float)
        matrix[:, 2] += matrix[:, :2] @ [0.5, 0.5] - 0.5

        def warp(plane, border):
            return cv2.warpAffine(plane, matrix, (width, height), borderMode=border)

        pixels = warp(self.pixels, cv2.BORDER_REPLICATE)
        own = warp(self.own.astype(np.float32), cv2.BORDER_CONSTANT) > 0.2
        own &= warp(np.ones(self.own.shape, np.float32), cv2.BORDER_CONSTANT) > 0.2
        pixels[~own] = self.fill
        rim = np.ones((3, 3), np.uint8)
        edges = warp(cv2.dilate(self.edges, rim), cv2.BORDER_CONSTANT)
        edges += warp(np.pad(np.zeros_like(self.edges)[1:-1, 1:-1], 1, constant_values=1), 0)
        edges += cv2.morphologyEx(own.astype(np.float32), cv2.MORPH_GRADIENT, rim)
        return Eager(pixels, self.fill, own, edges)

    def showing(self, picture):
        if isinstance(picture, Blend):
            first, second = picture.scenes
            pixels = picture.weight * first.pixels + (1 - picture.weight) * second.pixels
            pixels = pixels.round().astype(np.uint8)
        else:
            pixels = np.full_like(self.pixels, self.fill if picture.fill is None else picture.fill)
            for scene in picture.scenes:
                pixels[scene.own] = scene.pixels[scene.own]
        return Eager(pixels, self.fill, edges=sum(scene.edges for scene in picture.scenes))

    def tinted(self, tint, smooth=True):
        tint(pixels := self.pixels.copy(), False)
        return Eager(pixels, self.fill, edges=self.edges)


class EagerStage(Stage):
    def open(self, slot, entry):
        with Image.open(entry.file) as image:
            return Eager(np.array(image.convert("RGB")), self.recipe.output.fill)


def step_by_step(data, indices, seed):
    """The first sample of a batch."""
    stage = EagerStage(data._composer.samples, data.recipe, None, indices, (0, 0), HeapBlock())
    return stage.scenes(0, seed)[0]
