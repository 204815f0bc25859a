"""Generated sites that each stress one part of the sensor. Each function writes a training and a test capture."""

import contextlib
import heapq
import itertools
import random
import ssl
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from measure import run_checked
from wire import PCAP_HEADER, Packet, encode_dnp3, encode_ip, encode_modbus, encode_record, read_packets

# In microseconds. The first third of the duration goes into the training capture.
START_TIME = 1_740_960_000 * 10**6
DURATION = 90 * 60 * 10**6

CLIENT_IP = 0x0A010001
SERVER_IP = 0x0A010002

# The two sides of a connection, as indices.
CLIENT = 0
SERVER = 1

FIN = 0x01
SYN = 0x02
ACK = 0x10

MAX_DNP3_SEGMENT_LENGTH = 249


class Segment(NamedTuple):
    side: int
    data: bytes = b""
    flags: int = ACK


class Connection:
    """Tracks the sequence numbers of a TCP connection. Each pair is indexed by side."""

    def __init__(self, addresses: tuple[int, int], ports: tuple[int, int]) -> None:
        self.addresses = addresses
        self.ports = ports
        self.next_sequences = [0, 0]

    def encode_segment(self, side: int, data: bytes = b"", flags: int = ACK) -> bytes:
        """Returns the frame of the next segment from `side`."""
        peer = 1 - side
        sequence = self.next_sequences[side]
        acknowledgement = self.next_sequences[peer]
        header = struct.pack(
            ">HHIIBBHI", self.ports[side], self.ports[peer], sequence, acknowledgement, 0x50, flags, 8192, 0
        )
        self.next_sequences[side] += len(data) + bool(flags & (SYN | FIN))
        return encode_ip(self.addresses[side], self.addresses[peer], header + data, sequence)


def write_split(packets: Iterable[Packet], training_capture: Path, test_capture: Path) -> None:
    with training_capture.open("wb") as training_file, test_capture.open("wb") as test_file:
        training_file.write(PCAP_HEADER)
        test_file.write(PCAP_HEADER)
        for time, frame in packets:
            (training_file if time < START_TIME + DURATION // 3 else test_file).write(encode_record(time, frame))


def write_single_connection(training_capture: Path, test_capture: Path) -> None:
    def generate_packets() -> Iterator[Packet]:
        connection = Connection((CLIENT_IP, SERVER_IP), (40000, 502))
        rng = random.Random(1)
        for index, time in enumerate(range(START_TIME, START_TIME + DURATION, 7200)):
            yield Packet(time, connection.encode_segment(CLIENT, encode_modbus(index, 1, 3, 20 * (index % 4), 20)))
            values = (1000 * register + rng.randrange(40) * (register % 4 == 0) for register in range(20))
            response = struct.pack(">HHHBBB20H", index & 0xFFFF, 0, 43, 1, 3, 40, *values)
            yield Packet(time + 900, connection.encode_segment(SERVER, response))

    write_split(generate_packets(), training_capture, test_capture)


def encode_long_response(index: int, rng: random.Random) -> list[bytes]:
    """Returns the eight link frames of a DNP3 response with 390 analog inputs."""
    values = (struct.pack("<Bi", 1, 1000 * point + rng.randrange(40) * (point % 8 == 0)) for point in range(390))
    fragment = struct.pack("<BBHBBBHH", 0xC0 | index % 16, 129, 0, 30, 1, 1, 0, 389) + b"".join(values)
    frames = []
    for position, offset in enumerate(range(0, len(fragment), MAX_DNP3_SEGMENT_LENGTH)):
        transport_header = (position == 7) << 7 | (position == 0) << 6 | (8 * index + position) % 64
        data = bytes([transport_header]) + fragment[offset : offset + MAX_DNP3_SEGMENT_LENGTH]
        frames.append(encode_dnp3(0x44, 9, data, 1))
    return frames


def write_long_responses(training_capture: Path, test_capture: Path) -> None:
    def generate_packets() -> Iterator[Packet]:
        rng = random.Random(1)
        connections = [Connection((CLIENT_IP, SERVER_IP + index), (40000, 20000)) for index in range(30)]
        responses = [encode_long_response(index, rng) for index in range(1024)]
        polls = [encode_dnp3(0xC4, 1, bytes([0xC0 | index, 0xC0 | index % 16, 1, 60, 1, 6])) for index in range(64)]
        for index, round_start in enumerate(range(START_TIME, START_TIME + DURATION, 10**6)):
            for time, connection in zip(itertools.count(round_start, 30_000), connections):
                yield Packet(time, connection.encode_segment(CLIENT, polls[index % 64]))
                for delay, link_frame in enumerate(responses[index % 1024], 2000):
                    yield Packet(time + delay, connection.encode_segment(SERVER, link_frame))

    write_split(generate_packets(), training_capture, test_capture)


def build_client_hello(server_name: str) -> bytes:
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=server_name).do_handshake()
    return outgoing.read()


def write_mostly_tls(training_capture: Path, test_capture: Path) -> None:
    def generate_packets() -> Iterator[Packet]:
        rng = random.Random(1)
        client_hellos = [build_client_hello(f"service{index}.example") for index in range(5)]
        server_hello = bytes.fromhex("16030300320200002e0303") + bytes(33) + bytes.fromhex("1301000006002b00020304")
        for index, time in enumerate(range(START_TIME, START_TIME + DURATION, 100_000)):
            segments = [Segment(CLIENT, flags=SYN), Segment(SERVER, flags=SYN | ACK), Segment(CLIENT)]
            segments += [Segment(CLIENT, client_hellos[index % 5]), Segment(SERVER, server_hello)]
            for side, min_length in [(CLIENT, 200), (SERVER, 1200), (SERVER, 1200), (SERVER, 600)] * 4:
                length = min_length + rng.randrange(100)
                segments.append(Segment(side, struct.pack(">BHH", 23, 0x0303, length) + rng.randbytes(length)))
            segments += [Segment(CLIENT, flags=FIN | ACK), Segment(SERVER, flags=FIN | ACK), Segment(CLIENT)]
            addresses = (CLIENT_IP + 256 + index % 40, SERVER_IP + 512 + index % 5)
            connection = Connection(addresses, (32768 + index % 28000, 443))
            for position, segment in enumerate(segments):
                yield Packet(time + 1000 * position, connection.encode_segment(*segment))

    run_checked("simulate", "--duration", "90m", "--out", test_capture)
    write_split(heapq.merge(read_packets(test_capture), generate_packets()), training_capture, test_capture)


def write_many_devices(training_capture: Path, test_capture: Path) -> None:
    simulate = ["simulate", "--meters", 6000, "--outstations", 4000]
    run_checked(*simulate, "--duration", "10m", "--out", training_capture)
    run_checked(*simulate, "--duration", "3m", "--start", "2025-03-03T00:10:00Z", "--out", test_capture)


def write_noisy_registers(capture: Path, device_count: int) -> None:
    """Writes ten minutes of devices with 20 registers each that hold only noise, in which many laws nearly fit."""
    rng = random.Random(1)
    connections = [Connection((CLIENT_IP, SERVER_IP + index), (40000, 502)) for index in range(device_count)]
    with capture.open("wb") as file:
        file.write(PCAP_HEADER)
        for second, (index, connection) in itertools.product(range(600), enumerate(connections)):
            time = START_TIME + second * 10**6 + index * 10**6 // device_count
            values = (1000 * register + rng.randrange(40) for register in range(20))
            response = struct.pack(">HHHBBB20H", second, 0, 43, 1, 3, 40, *values)
            file.write(encode_record(time, connection.encode_segment(CLIENT, encode_modbus(second, 1, 3, 0, 20))))
            file.write(encode_record(time + 500, connection.encode_segment(SERVER, response)))


SITES: dict[str, Callable[[Path, Path], None]] = {
    "one Modbus connection, polled 140 times a second": write_single_connection,
    "DNP3 responses of 2 KB": write_long_responses,
    "mostly TLS": write_mostly_tls,
    "10,000 devices": write_many_devices,
}
