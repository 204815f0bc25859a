"""Writes the seed corpus from a simulated site: `python3 fuzz/generate_corpus.py GRIDTAP_BINARY`.

Each seed is in the input format of its fuzz target. The `tls` target has none, because the simulator sends no TLS,
and `capture` builds its own file structure.
"""

import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

CORPUS_DIRECTORY = Path(__file__).parent / "corpus"
MAX_STEP_BYTES = 255
MAX_SEED_BYTES = 2048
MODBUS_PORT = 502
DNP3_PORT = 20000
IEC_104_PORT = 2404
SCENARIOS = ["read-write-registers", "identity-read", "trip"]
PROFILE_MAGIC = b"gridtap profile\n"


@dataclass
class Segment:
    server_port: int
    # 0 from the client, 1 from the server.
    side: int
    payload: bytes


def read_frames(path: Path) -> Iterator[bytes]:
    """Yields the frames of a little-endian pcap file."""
    capture = path.read_bytes()
    offset = 24
    while offset < len(capture):
        (length,) = struct.unpack_from("<I", capture, offset + 8)
        yield capture[offset + 16 : offset + 16 + length]
        offset += 16 + length


def extract_segments(frames: list[bytes]) -> Iterator[Segment]:
    """Yields the Modbus, DNP3 and IEC 104 payloads of Ethernet frames with IPv4 and TCP."""
    for frame in frames:
        if frame[12:15] != b"\x08\x00\x45" or frame[23] != 6:
            continue
        (ip_length,) = struct.unpack_from(">H", frame, 16)
        source_port, destination_port = struct.unpack_from(">HH", frame, 34)
        payload = frame[34 + (frame[46] >> 4) * 4 : 14 + ip_length]
        for side, port in enumerate([destination_port, source_port]):
            if payload and port in (MODBUS_PORT, DNP3_PORT, IEC_104_PORT):
                yield Segment(port, side, payload)


def extract_dnp3_fragment(link_frame: bytes) -> bytes:
    """Returns the user data of one link frame, without its CRCs and its transport header."""
    blocks = [link_frame[offset : offset + 18][:-2] for offset in range(10, len(link_frame), 18)]
    return b"".join(blocks)[1:]


def encode_step(selector: int, data: bytes) -> bytes:
    return bytes([selector, min(len(data), MAX_STEP_BYTES)]) + data[:MAX_STEP_BYTES]


def encode_segments(segments: list[Segment], port: int, encode: Callable[[Segment], bytes]) -> bytes:
    """Encodes the first segment of each side and length, which keeps a seed small and varied."""
    distinct: dict[tuple[int, int], Segment] = {}
    for segment in segments:
        if segment.server_port == port:
            distinct.setdefault((segment.side, len(segment.payload)), segment)
    return b"".join(map(encode, distinct.values()))


def build_packet_seeds(frames: list[bytes]) -> dict[str, bytes]:
    segments = list(extract_segments(frames))

    def encode_raw(segment: Segment) -> bytes:
        return encode_step(segment.side, segment.payload)

    def encode_pdu(segment: Segment) -> bytes:
        return encode_step(16 << 2 | segment.side, segment.payload[7:])

    def encode_fragment(segment: Segment) -> bytes:
        return encode_step(segment.side, extract_dnp3_fragment(segment.payload))

    def encode_queue_and_send(segment: Segment) -> bytes:
        return encode_step(3 << 1 | segment.side, segment.payload) + encode_step(12 << 1 | segment.side, b"\xff")

    return {
        "link": b"\0" + b"".join(encode_step(0, frame) for frame in frames[:20]),
        "modbus": encode_segments(segments, MODBUS_PORT, encode_raw),
        "modbus_rtu": encode_segments(segments, MODBUS_PORT, encode_pdu),
        "modbus_ascii": encode_segments(segments, MODBUS_PORT, encode_pdu),
        "dnp3_link": encode_segments(segments, DNP3_PORT, encode_raw),
        "dnp3_application": encode_segments(segments, DNP3_PORT, encode_fragment),
        "iec104": encode_segments(segments, IEC_104_PORT, encode_raw),
        "conversation": encode_segments(segments, MODBUS_PORT, encode_queue_and_send),
    }


def limit_lines(text: bytes) -> bytes:
    """Returns the whole lines of `text` that fit in a seed."""
    return text[:MAX_SEED_BYTES].rpartition(b"\n")[0]


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)

        def run_gridtap(*arguments: str) -> bytes:
            return subprocess.run([binary, *arguments], cwd=directory, check=True, capture_output=True).stdout

        site = ["simulate", "--meters", "1", "--outstations", "1", "--iec104-stations", "1"]
        run_gridtap(*site, "--out", "normal.pcap", "--duration", "1m", "--out-points", "points.csv")
        run_gridtap(*site, "--out", "attacks.pcap", *(f"--scenario={name}" for name in SCENARIOS))
        run_gridtap("learn", "normal.pcap", "--out", "site.profile", "--no-flow-embeddings")
        alerts = run_gridtap("replay", "attacks.pcap", "--store", "store", "--json").splitlines()
        seeds = build_packet_seeds(list(read_frames(directory / "attacks.pcap")))
        seeds["table"] = b"\0" + limit_lines((directory / "points.csv").read_bytes())
        seeds["baseline"] = b"\0" + limit_lines(run_gridtap("baseline", "show", "site.profile"))
        seeds["container"] = (directory / "site.profile").read_bytes().removeprefix(PROFILE_MAGIC)
        seeds["hub_message"] = b"gridtap/north/alerts/high\n" + alerts[0]
        seeds["journal"] = (directory / "store" / "journal").read_bytes()[:MAX_SEED_BYTES]
    for target, seed in seeds.items():
        (CORPUS_DIRECTORY / target).mkdir(parents=True, exist_ok=True)
        (CORPUS_DIRECTORY / target / "simulated").write_bytes(seed)


if __name__ == "__main__":
    main()
