"""Video, through PyAV: detects truncated files, decodes frames, and writes results with their sound."""

import bisect
import contextlib
import itertools
import os
import re
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError, upright
from cyclegan_runner._internal.services.pictures.formats.colour_tags import HDR_CURVES, tagged
from cyclegan_runner._internal.services.pictures.formats.frames import write_as_tiff
from cyclegan_runner._internal.services.pictures.formats.photo_writer import can_hold, is_picture
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.intensity import Intensity, as_rgb
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading, Slabs

# Without this, FFmpeg would also follow a playlist to other files.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
_BT709, _UNTAGGED, _FULL_RANGE = 1, 2, 2
# The EXIF orientation for each top left corner of a display matrix, which is how a video says to turn or mirror it.
_ORIENTATIONS: dict[tuple[int, ...], int] = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


_MOST_PARTS = 1_000_000  # A fragmented MP4 has two for each fragment.
_MP4_PARTS = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"meta", b"sidx", b"styp")
_MATROSKA_PARTS = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # The header, and the segment.

# For results that must be exact, by their channels and pixel type: PyAV's name for such an array, and FFV1's format.
_EXACT = {
    (1, "uint8"): ("gray", "gray"),
    (3, "uint8"): ("rgb24", "bgr0"),
    (4, "uint8"): ("rgba", "bgra"),
    (1, "uint16"): ("gray16le", "gray16le"),
    (3, "uint16"): ("gbrp16le", "gbrp16le"),
    (4, "uint16"): ("gbrap16le", "gbrap16le"),
}
_STALE_TAGS = re.compile("major_brand|minor_version|compatible_brands|encoder|duration.*|bps.*|_statistics.*", re.I)

_MP4_SOUND = ("aac", "mp3", "ac3", "eac3", "alac", "opus")
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)


def is_cut_short(path: Path) -> bool:
    """Whether a video file has been cut short. FFmpeg reads such a file as far as it goes, and reports no error.

    AVI, MP4 and Matroska are all a row of parts, each of which begins with its own length.
    """
    size, end = path.stat().st_size, 0
    with path.open("rb") as file:
        for _ in range(_MOST_PARTS):
            if end >= size or not (length := _length_of(os.pread(file.fileno(), 16, end).ljust(16, b"\0"))):
                break
            end += length
    return end > size


def _length_of(start: bytes) -> int | None:
    """Returns the length of the part that begins with these bytes. None for an unknown part, or a live recording's."""
    if start.startswith(b"RIFF"):
        length = struct.unpack_from("<I", start, 4)[0]
        return 8 + length if 0 < length < 2**32 - 1 else None
    if start.startswith(_MATROSKA_PARTS) and start[4]:
        width = 9 - start[4].bit_length()  # The leading zeros say how many bytes the number has.
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(start[4 : 4 + width]) & unknown
        return None if length == unknown else 4 + width + length
    if start[4:8] in _MP4_PARTS:
        length, _, long_length = struct.unpack(">I4sQ", start)
        return long_length if length == 1 else length
    return None


def add_sound(container: Any, result: Any) -> Iterator[Any]:
    """Adds a video's sound tracks to `result`, and returns their packets.

    Sound that MP4 cannot hold becomes AAC.
    """
    tracks = [track for track in container.streams.audio if track.codec_context]
    copied = {track.index: result.add_stream_from_template(track) for track in tracks if _fits_mp4(track)}
    encoded = {
        track.index: result.add_stream("aac", min(_AAC_RATES, key=lambda rate: abs(rate - track.rate)))
        for track in tracks
        if track.index not in copied
    }

    def packets() -> Iterator[Any]:
        if not tracks:
            return
        for packet in container.demux(tracks):
            if encoder := encoded.get(packet.stream.index):
                yield from (new for frame in packet.decode() for new in encoder.encode(frame))
            elif packet.dts is not None:
                packet.stream = copied[packet.stream.index]
                yield packet
        yield from (last for encoder in encoded.values() for last in encoder.encode())

    return packets()


def part_of_sound(packets: Iterator[Any], start: Fraction, stop: Fraction) -> Iterator[Any]:
    """Yields the packets between these seconds, with times that count from `start`."""
    for packet in packets:
        if start <= packet.pts * packet.time_base < stop:
            shift = int(start / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            yield packet


def _fits_mp4(track: Any) -> bool:
    """Whether a sound track can be copied into an MP4.

    MP3's lowest rates are no part of the standard, so FFmpeg refuses them.
    """
    codec = track.codec.canonical_name
    return codec in _MP4_SOUND and (codec != "mp3" or track.rate >= 16000)


class Video(Reader):
    """Reads a video's frames, and writes its result with the same timing and sound: as H.264, or exactly as FFV1."""

    label, axes, channels, run_length = "video", "TYX", 3, 256

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._av = need("av", "video", "Reading video")
        if is_cut_short(path):
            raise ImageError("the video is truncated")
        with self._opened() as (container, stream):
            reading.check_size(stream.height, stream.width, 3)
            self._is_lossless = stream.codec.lossless and not stream.codec.lossy
            # AVI stores no times, only a row of slots. A slot without a frame holds the one before it on the screen.
            is_avi = container.format.name == "avi"
            packets = [
                (p.dts if is_avi else p.pts, p.duration or 0, p.is_keyframe, p.is_discard)
                for p in container.demux(stream)
                if p.size
            ]
            shown = sorted((time, duration) for time, duration, _, is_hidden in packets if not is_hidden)
            if not shown or (not is_avi and sum(shown[-1]) - shown[0][0] < 0.9 * _stated_length(stream)):
                raise ImageError("the video is truncated")
            # Empty slots at the end count too. Each takes 8 bytes: a streamed file's header claims more than can fit.
            slots = stream.frames if is_avi and 8 * stream.frames < path.stat().st_size else 0
            self._end = max(shown[-1][0] + packets[-1][1], slots)
            self._keyframes = sorted(time for time, _, is_keyframe, _ in packets if is_keyframe and not is_avi)
        with self._opened() as (container, stream):
            first = next(container.decode(stream))
            self._matrix, self._time_base = _display_matrix(first), stream.time_base
            self.grid = Grid.plain((stream.height, stream.width) if self._matrix[0] else (stream.width, stream.height))
        # A clip that was cut from a longer one may begin with frames that need the part before. Players skip them.
        start = min(first.pts, self._keyframes[0]) if self._keyframes else shown[0][0]
        self._times = [time for time, _ in shown if time >= start]
        self._chosen = range(len(self._times))
        if reading.seconds:
            ends = (self._times[0] + Fraction(str(seconds)) / self._time_base for seconds in reading.seconds)
            self._chosen = range(*(bisect.bisect_left(self._times, end) for end in ends))
            if not self._chosen:
                length = float((self._end - self._times[0]) * self._time_base)
                raise ImageError(f"has no frame in those seconds: it is {length:.4g} s long")
        self.stack = [("frame", len(self._chosen))]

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
        jumps = np.flatnonzero((np.diff(numbers) > self.run_length) & bool(self._keyframes)) + 1
        for run in np.split(np.add(numbers, self._chosen.start), jumps):
            yield from self._decode_on(deque(run.tolist()))

    def _decode_on(self, wanted: deque[int]) -> Iterator[Decoded]:
        """Seeks to the keyframe before the first frame, and decodes on from there."""
        keyframe = bisect.bisect_right(self._keyframes, self._times[wanted[0]]) - 1
        # A seek goes by the order of decoding, so it can land a keyframe too late. Then an earlier start helps.
        for start in (*(self._keyframes[number] for number in (keyframe, keyframe - 1) if number > 0), None):
            with self._opened() as (container, stream):
                if start is not None:
                    container.seek(start, stream=stream)
                for counted, frame in enumerate(container.decode(stream)):
                    number = counted if start is None else bisect.bisect_left(self._times, frame.pts)
                    if number > wanted[0]:
                        break
                    if number == wanted[0]:
                        yield _decoded(frame, stream)._replace(orientation=_ORIENTATIONS[self._matrix])
                        wanted.popleft()
                        if not wanted:
                            return
        raise ImageError(f"frame {wanted[0]} cannot be decoded")

    def result_suffix(self, target: Intensity) -> str:
        if is_picture(target) and not self._is_lossless:
            return ".mp4"
        return ".mkv" if (target.channels, target.dtype) in _EXACT and can_hold(".png", target) else ".tif"

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        if (suffix := self.result_suffix(target)) == ".tif":
            write_as_tiff(paths[0], self, slabs, target)
            return
        exact = _EXACT[target.channels, target.dtype] if suffix == ".mkv" else None
        options = {"movflags": "use_metadata_tags"} if self.reading.keep_metadata and not exact else {}
        with (
            atomically(paths[0]) as partial,
            self._opened() as (container, source),
            partial.open("wb") as file,
            self._av.open(file, "w", format="matroska" if exact else "mp4", options=options) as result,
        ):
            edges = [*self._times, self._end][self._chosen.start : self._chosen.stop + 1]
            start = edges[0] if self.reading.seconds else 0  # A part begins at 0, and a whole video keeps its times.
            durations = {time - start: end - time for time, end in itertools.pairwise(edges)}
            has_gaps = max(durations.values()) > 2 * min(durations.values())
            stream = self._video_like(source, result, has_gaps, exact[1] if exact else None)
            if self.reading.keep_metadata:
                for given, made in ((container, result), (source, stream)):
                    made.metadata.update({k: v for k, v in given.metadata.items() if not _STALE_TAGS.fullmatch(k)})
            sound = add_sound(container, result)
            if self.reading.seconds:
                sound = part_of_sound(sound, start * self._time_base, edges[-1] * self._time_base)
            a, b, c, d = self._matrix

            def encoded(frame: Any) -> Iterator[Any]:
                for packet in stream.encode(frame):
                    packet.duration = durations[packet.pts]
                    yield packet

            for time, plane in zip(durations, slabs, strict=True):
                # The transposed matrix turns the picture back to how it was stored.
                pixels = np.ascontiguousarray(upright(plane if exact else as_rgb(plane), _ORIENTATIONS[a, c, b, d]))
                pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
                frame = self._av.VideoFrame.from_ndarray(pixels, exact[0] if exact else "rgb24")
                colours = {} if exact else {"dst_colorspace": _BT709, "dst_color_range": "MPEG"}
                frame = frame.reformat(format=stream.pix_fmt, **colours)
                frame.pts, frame.time_base = time, source.time_base
                result.mux([*encoded(frame)])
                for packet in sound:  # Up to this frame's time, so that the tracks are interleaved.
                    result.mux(packet)
                    if packet.pts * packet.time_base >= frame.time:
                        break
            result.mux([*encoded(None), *sound])

    def _video_like(self, source: Any, result: Any, has_gaps: bool, exact_format: str | None) -> Any:
        rate = source.guessed_rate or source.average_rate
        if exact_format:
            stream = result.add_stream("ffv1", rate)
            stream.pix_fmt, stream.codec_context.color_range = exact_format, _FULL_RANGE
        else:
            # With gaps, frames that are stored out of order would give the file a wrong length.
            stream = result.add_stream("libx264", rate, options={"crf": "18", **({"bf": "0"} if has_gaps else {})})
            stream.pix_fmt = "yuv444p" if source.width % 2 or source.height % 2 else "yuv420p"
            stream.codec_context.colorspace = _BT709
            stream.codec_context.color_primaries = stream.codec_context.color_trc = _BT709
        stream.width, stream.height = source.width, source.height
        codec = stream.codec_context
        codec.time_base = source.time_base
        if source.sample_aspect_ratio:
            codec.sample_aspect_ratio = source.sample_aspect_ratio
        if _ORIENTATIONS[self._matrix] != 1:
            a, b, c, d = (entry << 16 for entry in self._matrix)  # In fixed point.
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        return stream


def _decoded(frame: Any, stream: Any) -> Decoded:
    """Converts a frame to 8-bit RGB.

    Like mpv, it takes HD without a tag for BT.709, and leaves smaller frames to FFmpeg's BT.601.
    """
    is_hd = stream.width >= 1280 or stream.height > 576
    pixels = frame.to_ndarray(
        width=stream.width,
        height=stream.height,
        format="rgb48le" if frame.color_trc in HDR_CURVES else "rgb24",
        src_colorspace=_BT709 if is_hd and frame.colorspace == _UNTAGGED else None,
    )
    return tagged(Decoded(pixels), frame.color_primaries, frame.color_trc, "uint8")


def _display_matrix(frame: Any) -> tuple[int, ...]:
    """Returns the display matrix in `_ORIENTATIONS` that is nearest to the frame's."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    corner = np.frombuffer(stated, np.int32)[[0, 1, 3, 4]] if stated else np.zeros(4)
    return max(_ORIENTATIONS, key=lambda matrix: np.dot(matrix, corner))


def _stated_length(stream: Any) -> float:
    """Returns the header's duration in the stream's units of time, or 0. Matroska's is a tag, such as 00:01:02.5."""
    parts = stream.metadata.get("DURATION", "0").split(":")
    seconds = sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
    return float(stream.duration or seconds / stream.time_base - (stream.start_time or 0))
