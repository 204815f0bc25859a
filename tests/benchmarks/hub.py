#!/usr/bin/env python3
"""Sends a burst of alerts from many simulated sensors through Mosquitto, and measures the hub's rate, pages and memory.

Each sensor has its own connection, status and inventory. The alerts are copies of those in a real replay, with other
ids, times and sources. Needs Mosquitto, and uses only loopback. $GRIDTAP names the binary.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import resource
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from measure import GRIDTAP, read_memory_megabytes, run_checked

MIN_ALERTS_PER_SECOND = 5000
MAX_PAGE_MILLISECONDS = 200
MAX_MEGABYTES = 512
HOSTS_PER_SENSOR = 30
REQUESTS_PER_PAGE = 5
TIMEOUT_SECONDS = 300
CAPTURE = Path(__file__).parent.parent / "fixtures/v1/attacks.pcap.zst"

Json = dict[str, Any]


def encode_string(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()


def encode_packet(first_byte: int, body: bytes) -> bytes:
    """Returns an MQTT 3.1.1 packet."""
    header = bytearray([first_byte])
    length = len(body)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + body


def encode_publish(topic: str, payload: Json, packet_id: int, retain: bool = False) -> bytes:
    body = encode_string(topic) + struct.pack(">H", packet_id) + json.dumps(payload, separators=(",", ":")).encode()
    return encode_packet(0x32 | retain, body)


def connect_sensor(port: int, name: str, index: int) -> socket.socket:
    """Connects without a keep-alive, and publishes a status and an inventory."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(encode_packet(0x10, encode_string("MQTT") + b"\x04\x02\0\0" + encode_string(f"gridtap-{name}")))
    if connection.recv(4) != b"\x20\x02\0\0":
        raise RuntimeError(f"the broker refused {name}")
    now = datetime.now(UTC).isoformat()
    status = {"online": True, "seeing": True, "version": "0.1.0", "heartbeat_seconds": 600, "mode": "detecting"}
    status |= {"started": now, "updated": now, "profile_hash": f"{index:016x}"}
    hosts = [
        {"ip": f"10.{index // 250}.{index % 250}.{host}", "macs": [f"00:30:a7:00:00:{host:02x}"], "first_seen": now}
        | {"last_seen": now, "vendor": "Example Relays", "protocols": ["dnp3", "ssh"], "identity": ["R-751", "1.2"]}
        for host in range(HOSTS_PER_SENSOR)
    ]
    inventory = {"pages": 1, "total": len(hosts), "hosts": hosts}
    connection.sendall(encode_publish(f"gridtap/{name}/status", status, 1, retain=True))
    connection.sendall(encode_publish(f"gridtap/{name}/inventory/0", inventory, 2, retain=True))
    return connection


def encode_burst(names: list[str], alert_count: int) -> list[bytes]:
    """Returns the packets, which the sensors send in turn."""
    templates = [json.loads(line) for line in run_checked("replay", CAPTURE, "--json").stdout.splitlines()]
    generator = random.Random(1)
    start = datetime.now(UTC) - timedelta(milliseconds=alert_count)
    packets = []
    for index in range(alert_count):
        name = names[index % len(names)]
        alert_id = f"{generator.getrandbits(64):016x}"
        first_seen = (start + timedelta(milliseconds=index)).isoformat()
        source = f"10.200.{generator.randrange(40)}.{generator.randrange(250)}"
        alert = generator.choice(templates) | {"id": alert_id, "incident": alert_id, "sensor": name, "replay": False}
        alert |= {"first_seen": first_seen, "last_seen": first_seen, "source": source}
        alert |= {"sources": [{"type": "host", "id": source}], "severity": generator.choice(["low", "medium", "high"])}
        packets.append(encode_publish(f"gridtap/{name}/alerts/{alert['severity']}", alert, index // len(names) + 3))
    return packets


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {description}")
        time.sleep(0.1)


@contextlib.contextmanager
def start_process(log_file: Path, *arguments: object) -> Iterator[int]:
    """Yields the process id, and kills the process afterwards."""
    with log_file.open("w") as log, subprocess.Popen(list(map(str, arguments)), stderr=log) as process:
        try:
            yield process.pid
        finally:
            process.kill()


class ConsoleClient:
    def __init__(self, address: str, password: str) -> None:
        self.address = address
        self.headers = {"content-type": "application/json"}
        token = json.loads(self.send_request("/api/v1/login", json.dumps({"name": "viewer", "password": password})))
        self.headers = {"authorization": f"Bearer {token['token']}"}

    def send_request(self, path: str, body: str | None = None) -> bytes:
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, body, self.headers)
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{path}: status {response.status}")
            return response.read()

    def measure_milliseconds(self, path: str) -> float:
        start = time.perf_counter()
        self.send_request(path)
        return (time.perf_counter() - start) * 1000


def measure_pages(client: ConsoleClient, sensor: str) -> float:
    """Prints the times of each page, and returns the highest median."""
    alert = json.loads(client.send_request("/api/v1/alerts?severity=medium&page=5"))["alerts"][0]["alert"]
    paths = ["/", "/alerts", f"/alerts?sensor={sensor}", "/alerts?search=10.200.7.7", "/alerts?sort=severity"]
    paths += [f"/alerts/{alert['id']}", "/incidents", f"/incidents/{alert['incident']}", f"/sensor?sensor={sensor}"]
    paths += ["/incidents?sort=count", "/incidents?state=actionable", f"/incidents?sensor={sensor}"]
    paths += ["/inventory", "/inventory?search=10.1.7.0/24", "/triage"]
    medians = []
    for path in paths:
        times = [client.measure_milliseconds(path) for _ in range(REQUESTS_PER_PAGE)]
        medians.append(statistics.median(times))
        print(f"{medians[-1]:6.0f} ms median, {max(times):4.0f} ms at most  {path}")
    return max(medians)


def run_benchmark(directory: Path, stack: contextlib.ExitStack, sensor_count: int, alert_count: int) -> bool:
    names = [f"site{index}" for index in range(sensor_count)]
    packets = encode_burst(names, alert_count)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings_file = directory / "mosquitto.conf"
    settings_file.write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages {2 * alert_count}\nlog_type error\n"
    )
    stack.enter_context(start_process(directory / "broker.log", "mosquitto", "-c", settings_file))
    store = directory / "store"
    log_file = directory / "hub.log"
    arguments = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--store", store, "--console", "127.0.0.1:0"]
    hub_id = stack.enter_context(start_process(log_file, GRIDTAP, "hub", *arguments))
    wait_until("the hub", lambda: all(text in log_file.read_text() for text in ["Subscribed", "The console is at"]))
    password = run_checked("user", "--store", store, "add", "viewer", "--role", "viewer").stdout.strip()
    client = ConsoleClient(re.findall(r"The console is at http://(\S+)", log_file.read_text())[0], password)
    connections = [stack.enter_context(connect_sensor(port, name, index)) for index, name in enumerate(names)]
    host_count = sensor_count * HOSTS_PER_SENSOR
    wait_until("the inventory", lambda: json.loads(client.send_request("/api/v1/inventory"))["total"] == host_count)

    start = time.perf_counter()
    for index, packet in enumerate(packets):
        connections[index % sensor_count].sendall(packet)
    burst_times = []

    def is_burst_stored() -> bool:
        """The status counts alerts after they have been synced."""
        burst_times.append(client.measure_milliseconds("/"))
        time.sleep(0.4)
        return bool(
            json.loads(run_checked("status", "--store", store, "--json").stdout)["store"]["alerts"] >= alert_count
        )

    wait_until("the burst", is_burst_stored)
    seconds = time.perf_counter() - start
    mean_bytes = statistics.mean(map(len, packets))
    print(f"{alert_count} alerts of {mean_bytes:.0f} bytes from {sensor_count} sensors in {seconds:.1f} s")
    print(f"{statistics.median(burst_times):6.0f} ms median, {max(burst_times):4.0f} ms at most  / during the burst")
    page_milliseconds = measure_pages(client, names[0])
    rate = alert_count / seconds
    megabytes = read_memory_megabytes(hub_id, "VmHWM")
    stored_count = json.loads(client.send_request("/api/v1/alerts"))["total"]
    print(
        f"{rate:.0f} alerts/s; slowest page {page_milliseconds:.0f} ms; peak {megabytes:.0f} MB; {stored_count} stored"
    )
    is_fast = rate >= MIN_ALERTS_PER_SECOND and page_milliseconds <= MAX_PAGE_MILLISECONDS
    return is_fast and megabytes < MAX_MEGABYTES and stored_count == alert_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", type=int, default=1000)
    parser.add_argument("--alerts", type=int, default=100_000)
    arguments = parser.parse_args()
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_files, 2 * arguments.sensors + 1024), max_files))
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        has_passed = run_benchmark(Path(directory), stack, arguments.sensors, arguments.alerts)
    sys.exit(0 if has_passed else "the hub missed a target")


if __name__ == "__main__":
    main()
