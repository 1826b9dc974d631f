"""Video, through PyAV."""

import bisect
import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.containers import is_cut_short
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs

# Without this, FFmpeg would also follow a playlist to other files.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
_MP4_SOUND = ("aac", "mp3", "ac3", "eac3", "alac", "opus")
_BT709 = 1


class Video(Reader):
    kind, axes, channels, run_length, is_film = "video", "TYX", 3, 256, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._av = need("av", "video", "Reading video")
        if is_cut_short(path):
            raise ImageError("the video is truncated")
        with self._opened() as (container, stream):
            reading.check_size(stream.height, stream.width, 3)
            packets = [(p.pts, p.duration or 0) for p in container.demux(stream) if p.size and not p.is_discard]
            self.stack, self._times = [("frame", len(packets))], []
            if container.format.name != "avi":  # AVI has no reliable timestamps, so its frames are counted instead.
                self._times = sorted(time for time, _ in packets)
                if not packets or sum(max(packets)) - self._times[0] < 0.9 * _stated_length(stream):
                    raise ImageError("the video is truncated")
        with self._opened() as (container, stream):
            self._turns = round(next(container.decode(stream)).rotation / 90)
            self.grid = Grid.plain((stream.width, stream.height) if self._turns % 2 else (stream.height, stream.width))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with self.path.open("rb") as file:
            try:
                with self._av.open(file, "r", options=_CONTAINERS) as container:
                    if not container.streams.video:
                        raise ImageError("has no video track")
                    yield container, container.streams.video[0]
            except self._av.FFmpegError as error:  # Some are OSErrors, which callers would take for a disk outage.
                damage = error.strerror
            else:
                return
        raise ImageError(f"the video is damaged: {damage}")

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        jumps = np.flatnonzero((np.diff(numbers) > self.run_length) & bool(self._times)) + 1
        for run in np.split(np.asarray(numbers), jumps):
            yield from self._decode_on(deque(run.tolist()))

    def _decode_on(self, wanted: deque[int]) -> Iterator[Decoded]:
        """Seeks to the first frame if it can, and decodes on from there."""
        with self._opened() as (container, stream):
            if seeks := bool(self._times and wanted[0]):
                container.seek(self._times[wanted[0]], stream=stream)
            for counted, frame in enumerate(container.decode(stream)):
                if (bisect.bisect_left(self._times, frame.pts) if seeks else counted) == wanted[0]:
                    pixels = frame.to_ndarray(width=stream.width, height=stream.height, format="rgb24")
                    yield Decoded(np.rot90(pixels, self._turns))
                    wanted.popleft()
                    if not wanted:
                        return
        raise ImageError(f"frame {wanted[0]} cannot be decoded")

    def result_suffix(self, target: Intensity) -> str:
        return ".mp4"

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        with (
            atomically(paths[0]) as partial,
            self._opened() as (container, source),
            partial.open("wb") as file,
            self._av.open(file, "w", format="mp4") as result,
        ):
            stream = self._video_like(source, result)
            sound = self._sound(container, result)
            for number, plane in enumerate(slabs):
                pixels = np.ascontiguousarray(np.rot90(target.for_display(plane), -self._turns))
                frame = self._av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame = frame.reformat(format=stream.pix_fmt, dst_colorspace=_BT709, dst_color_range="MPEG")
                frame.pts, frame.time_base = (
                    self._times[number] if self._times else number,
                    stream.codec_context.time_base,
                )
                result.mux(stream.encode(frame))
                for packet in sound:  # Up to this frame's time, so that the tracks are interleaved.
                    result.mux(packet)
                    if packet.pts * packet.time_base >= frame.time:
                        break
            result.mux([*stream.encode(), *sound])

    def _video_like(self, source: Any, result: Any) -> Any:
        rate = source.guessed_rate or source.average_rate
        stream = result.add_stream("libx264", rate, options={"crf": "18"})
        stream.width, stream.height = source.width, source.height
        stream.pix_fmt = "yuv444p" if source.width % 2 or source.height % 2 else "yuv420p"
        codec = stream.codec_context
        codec.time_base = source.time_base if self._times else 1 / rate
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        if source.sample_aspect_ratio:
            codec.sample_aspect_ratio = source.sample_aspect_ratio
        if self._turns:
            stream.set_display_rotation(90 * self._turns)
        return stream

    def _sound(self, container: Any, result: Any) -> Iterator[Any]:
        """Adds the sound tracks to `result`, and returns their packets. Sound that MP4 cannot hold becomes AAC."""
        tracks = [track for track in container.streams.audio if track.codec_context]
        copied = {t.index: result.add_stream_from_template(t) for t in tracks if t.codec.canonical_name in _MP4_SOUND}
        encoded = {track.index: result.add_stream("aac", track.rate) for track in tracks if track.index not in copied}

        def packets() -> Iterator[Any]:
            for packet in container.demux(tracks) if tracks else ():
                if encoder := encoded.get(packet.stream.index):
                    yield from (new for frame in packet.decode() for new in encoder.encode(frame))
                elif packet.dts is not None:
                    packet.stream = copied[packet.stream.index]
                    yield packet
            yield from (last for encoder in encoded.values() for last in encoder.encode())

        return packets()


def _stated_length(stream: Any) -> float:
    """The duration in the header, in the stream's units of time, or 0. Matroska's is a tag, such as 00:01:02.5."""
    parts = stream.metadata.get("DURATION", "0").split(":")
    seconds = sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
    return float(stream.duration or seconds / stream.time_base - (stream.start_time or 0))
