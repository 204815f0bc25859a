"""Compares the messages a second of IEC 104 and of DNP3 in `replay`, on one thread and with every detector on.

Each workload carries the same values from the same number of devices in both protocols. The time is CPU time.
"""

import argparse
import json
import random
import resource
import struct
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from measure import run_checked
from sites import CLIENT, CLIENT_IP, DURATION, SERVER, SERVER_IP, START_TIME, Connection, Segment, write_split
from wire import Packet, encode_dnp3

POINT_COUNT = 20
REPORT_INTERVAL = 1_000_000
EVENTS_PER_REPORT = 3

# Takes the device's report index, the time in microseconds and the values by address.
Encoder = Callable[[int, int, dict[int, float]], list[Segment]]


def encode_dnp3_segment(side: int, index: int, fragment: bytes) -> Segment:
    data = bytes([0xC0 | index & 0x3F]) + fragment
    return Segment(side, encode_dnp3(0xC4, 1, data) if side == CLIENT else encode_dnp3(0x44, 9, data, source=1))


def encode_dnp3_events(index: int, time: int, values: dict[int, float]) -> list[Segment]:
    """Returns an unsolicited response with group 32 variation 7, and its confirmation."""
    time_tag = (time // 1000).to_bytes(6, "little")
    objects = b"".join(struct.pack("<HBf", address, 1, value) + time_tag for address, value in values.items())
    report = struct.pack("<BBHBBBH", 0xF0 | index & 15, 130, 0, 32, 7, 0x28, len(values)) + objects
    return [
        encode_dnp3_segment(SERVER, index, report),
        encode_dnp3_segment(CLIENT, index, bytes([0xD0 | index & 15, 0])),
    ]


def encode_dnp3_poll(index: int, _time: int, values: dict[int, float]) -> list[Segment]:
    """Returns a class 0 poll, and its response with group 30 variation 5."""
    objects = b"".join(struct.pack("<Bf", 1, value) for value in values.values())
    response = bytes([0xC0 | index & 15, 129, 0, 0, 30, 5, 0, 0, len(values) - 1]) + objects
    request = bytes([0xC0 | index & 15, 1, 60, 1, 6])
    return [encode_dnp3_segment(CLIENT, index, request), encode_dnp3_segment(SERVER, index, response)]


def encode_asdu(
    side: int, sequences: tuple[int, int], type_id: int, structure: int, cause: int, body: bytes
) -> Segment:
    """`sequences` are the send and the receive sequence number."""
    control = (sequence << 1 & 0xFFFF for sequence in sequences)
    return Segment(side, struct.pack("<BBHHBBHH", 0x68, 10 + len(body), *control, type_id, structure, cause, 1) + body)


def encode_iec104_events(index: int, time: int, values: dict[int, float]) -> list[Segment]:
    """Returns a spontaneous M_ME_TF_1, and an S frame."""
    now = datetime.fromtimestamp(time / 1e6, UTC)
    milliseconds = now.second * 1000 + now.microsecond // 1000
    time_tag = struct.pack("<H5B", milliseconds, now.minute, now.hour, now.day, now.month, now.year % 100)
    objects = b"".join(struct.pack("<HBfB", address, 0, value, 0) + time_tag for address, value in values.items())
    acknowledgement = struct.pack("<BBHH", 0x68, 4, 1, index + 1 << 1 & 0xFFFF)
    return [encode_asdu(SERVER, (index, 0), 36, len(values), 3, objects), Segment(CLIENT, acknowledgement)]


def encode_iec104_poll(index: int, _time: int, values: dict[int, float]) -> list[Segment]:
    """Returns a station interrogation, its confirmation, one M_ME_NC_1 and its termination."""
    qualifier = bytes([0, 0, 0, 20])
    objects = bytes(3) + b"".join(struct.pack("<fB", value, 0) for value in values.values())
    return [
        encode_asdu(CLIENT, (index, 3 * index), 100, 1, 6, qualifier),
        encode_asdu(SERVER, (3 * index, index + 1), 100, 1, 7, qualifier),
        encode_asdu(SERVER, (3 * index + 1, index + 1), 13, 0x80 | len(values), 20, objects),
        encode_asdu(SERVER, (3 * index + 2, index + 1), 100, 1, 10, qualifier),
    ]


def generate_packets(port: int, encode: Encoder, value_count: int, device_count: int) -> Iterator[Packet]:
    rng = random.Random(1)
    connections = [Connection((CLIENT_IP, SERVER_IP + device), (40000, port)) for device in range(device_count)]
    for index, start in enumerate(range(START_TIME, START_TIME + DURATION, REPORT_INTERVAL)):
        for device, connection in enumerate(connections):
            time = start + device * REPORT_INTERVAL // device_count
            addresses = sorted(rng.sample(range(POINT_COUNT), value_count))
            values = {address: 1000.0 * address + rng.randrange(40) * (address % 4 == 0) for address in addresses}
            for offset, segment in enumerate(encode(index, time, values)):
                yield Packet(time + 900 * offset, connection.encode_segment(*segment))


def measure_cpu_seconds(*arguments: object) -> float:
    def read_total() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start = read_total()
    run_checked(*arguments)
    return read_total() - start


def measure_rate(directory: Path, packets: Iterator[Packet], run_count: int) -> float:
    """Returns the messages for each second of CPU time, in the fastest of `run_count` runs."""
    training_capture, test_capture, profile, summary = (directory / name for name in ("a", "b", "profile", "summary"))
    write_split(packets, training_capture, test_capture)
    profile.unlink(missing_ok=True)
    run_checked("learn", training_capture, "--out", profile)
    replay = ["replay", test_capture, "--profile", profile, "--threads", 1, "--json", "--summary", summary]
    seconds = min(measure_cpu_seconds(*replay) for _ in range(run_count))
    return int(json.loads(summary.read_text())["messages"]) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--devices", type=int, default=50)
    arguments = parser.parse_args()
    workloads: list[tuple[str, int, Encoder, Encoder]] = [
        ("Events", EVENTS_PER_REPORT, encode_dnp3_events, encode_iec104_events),
        ("Polls", POINT_COUNT, encode_dnp3_poll, encode_iec104_poll),
    ]
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        for name, value_count, encode_for_dnp3, encode_for_iec104 in workloads:
            dnp3_rate, rate = (
                measure_rate(
                    Path(directory), generate_packets(port, encode, value_count, arguments.devices), arguments.runs
                )
                for port, encode in [(20000, encode_for_dnp3), (2404, encode_for_iec104)]
            )
            ratios.append(rate / dnp3_rate)
            print(f"{name}: DNP3 {dnp3_rate:,.0f} messages/s, IEC 104 {rate:,.0f} messages/s, ratio {ratios[-1]:.2f}")
    raise SystemExit(min(ratios) < 1)


if __name__ == "__main__":
    main()
