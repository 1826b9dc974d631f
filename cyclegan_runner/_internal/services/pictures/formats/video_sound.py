"""Carries a video's sound over to its result, which is an MP4."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

_MP4_SOUND = ("aac", "mp3", "ac3", "eac3", "alac", "opus")
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)


def add_sound(container: Any, result: Any) -> Iterator[Any]:
    """Adds the sound tracks to `result`, and returns their packets. Sound that MP4 cannot hold becomes AAC."""
    tracks = [track for track in container.streams.audio if track.codec_context]
    copied = {track.index: result.add_stream_from_template(track) for track in tracks if _fits_mp4(track)}
    encoded = {
        track.index: result.add_stream("aac", min(_AAC_RATES, key=lambda rate: abs(rate - track.rate)))
        for track in tracks
        if track.index not in copied
    }

    def packets() -> Iterator[Any]:
        for packet in container.demux(tracks) if tracks else ():
            if encoder := encoded.get(packet.stream.index):
                yield from (new for frame in packet.decode() for new in encoder.encode(frame))
            elif packet.dts is not None:
                packet.stream = copied[packet.stream.index]
                yield packet
        yield from (last for encoder in encoded.values() for last in encoder.encode())

    return packets()


def part_of_sound(packets: Iterator[Any], start: Fraction, stop: Fraction) -> Iterator[Any]:
    """The packets between these seconds, with times that count from `start`."""
    for packet in packets:
        if start <= packet.pts * packet.time_base < stop:
            shift = int(start / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            yield packet


def _fits_mp4(track: Any) -> bool:
    """MP3's lowest rates are no part of the standard, so FFmpeg refuses them."""
    codec = track.codec.canonical_name
    return codec in _MP4_SOUND and (codec != "mp3" or track.rate >= 16000)
