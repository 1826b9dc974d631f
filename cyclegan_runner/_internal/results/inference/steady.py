"""Keeps the still parts of a video still.

A network looks far around each pixel, and instance norm looks at the whole frame. So whatever moves would change the
translation everywhere. Each pixel therefore remembers an input and its translation, and shows that translation whenever
its input looks the same again. Nothing is averaged over time, so what moves leaves no trail.

Values are in −1…1, and lengths in the network's pixels.

Moving parts are not blended along the optical flow: that halves their flicker, but turns painted stripes grey.
"""

import numpy as np
from scipy import ndimage

# For each kind of change: up to which size it is ignored, and from which size the new translation is shown.
_SHARP, _LIGHT = (0.06, 0.12), (0.2, 0.4)  # Sharp and smooth changes since the remembered input.
_SUDDEN = (0.04, 0.07)  # Smooth changes since the frame before.
_STRONG = (0.15, 0.3)  # An object, or what the network has painted around one.
_LIGHT_BLUR = 2  # A change that is smoother than this is a shadow, or the camera's exposure.
_MARGIN = 5  # The square around a changed pixel that is translated anew too.
_SURROUNDINGS = 17  # The square in which a strongly changed translation is taken too: an outline goes with its object.
_SETTLED_FRAMES = 30  # What has stood still for so long is remembered from then on.
# A cut, pan or fade clears the memory: if most pixels change by so much in one frame, or if this share is new.
_RESTLESS, _MOSTLY_NEW = 0.012, 0.6


class Steadier:
    """Removes flicker from a translated video. Call it with the frames of one video, in order."""

    _image: np.ndarray  # What each pixel remembers.
    _output: np.ndarray

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def __call__(self, image: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the network's input and output, with the remembered ones wherever nothing has changed."""
        previous, self._previous = self._previous, image
        if previous is None or np.median(np.abs(step := _smooth(image - previous))) > _RESTLESS:
            return self._start(image, output)
        new = np.maximum(_novelty(image - self._image), _widened(_weight(step, _SUDDEN), _MARGIN))
        if new.mean() > _MOSTLY_NEW:
            return self._start(image, output)
        light = _smooth((1 - new) * (image - self._image))
        known = self._image + light, self._output + light @ self._response
        objects, has_rested = _weight(image - known[0], _STRONG), self._has_rested(image)
        new = np.maximum(new, _widened(objects, _SURROUNDINGS) * _widened(_weight(output - known[1], _STRONG), 3))
        settled = new * np.maximum(has_rested, _widened(objects * has_rested, _SURROUNDINGS))
        self._image, self._output = _mixed(self._image, image, settled), _mixed(self._output, output, settled)
        return _mixed(known[0], image, new), _mixed(known[1], output, new)

    def _start(self, image: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._image, self._output, self._resting = image, output, image
        self._rested = np.zeros((*image.shape[:2], 1), int)
        given, made = (each.reshape(-1, each.shape[2]) - each.mean(axis=(0, 1)) for each in (image, output))
        # A linear fit of output colours to input colours over the frame. It carries changes of light to the output.
        spread = given.T @ given / len(given) + 0.02**2 * np.eye(image.shape[2], dtype=np.float32)
        self._response = np.linalg.solve(spread, given.T @ made / len(given))
        return image, output

    def _has_rested(self, image: np.ndarray) -> np.ndarray:
        has_moved = _novelty(image - self._resting) > 0
        self._resting = np.where(has_moved, image, self._resting)
        self._rested = np.where(_widened(has_moved, _SURROUNDINGS), 0, self._rested + 1)
        return self._rested >= _SETTLED_FRAMES


def _mixed(old: np.ndarray, new: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.asarray(old + weight * (new - old))


def _novelty(difference: np.ndarray) -> np.ndarray:
    """Returns a map of change: 0 where nothing has changed, and up to 1 in and around what has."""
    light = _smooth(difference)
    sharp = ndimage.uniform_filter(difference - light, 2, axes=(0, 1))
    return _widened(np.maximum(_weight(sharp, _SHARP), _weight(light, _LIGHT)), _MARGIN)


def _smooth(difference: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(difference, _LIGHT_BLUR, axes=(0, 1)))


def _weight(difference: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return np.interp(np.abs(difference).max(axis=2, keepdims=True), limits, (0, 1))


def _widened(weight: np.ndarray, side: int) -> np.ndarray:
    """Spreads each pixel's weight over a square with a soft edge."""
    spread = ndimage.maximum_filter(weight.astype(np.float32), side, axes=(0, 1))
    return np.asarray(ndimage.uniform_filter(spread, 3, axes=(0, 1)).round(3))
