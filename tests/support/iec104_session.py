"""Runs a seeded session between a c104 client and a c104 server with two stations on loopback. See session_io.py.

With the mode "operation" a step's log holds the commands that the server received. With "types" it holds the values
that the peers were told to send. c104 checks the annotations of its callbacks.
"""

import contextlib
import datetime
import os
import queue
import random
import time

import c104
from session_io import LOOPBACK, TIMEOUT_SECONDS, read_configuration, read_steps, reserve_port, write_line

STATIONS = (7, 300)
MEASUREMENTS = range(0x10_0001, 0x10_0007)
ENERGY = 4001
BREAKER = 1001
BREAKER_COMMAND = 5001
BLOCKED_COMMAND = 5002
SETPOINT = 6001
MAX_SETPOINT = 80
# c104's client can miss a confirmation that arrives before it waits, so the session waits for raw frames instead.
COMMAND_TIMEOUT_MS = 200
SELECT_RETRY_SECONDS = 1
SELECT_BIT = 0x80
SWITCH_NAMES = {c104.Double.OFF: "OFF", c104.Double.ON: "ON"}

Type = c104.Type
Quality = c104.Quality
QUALITIES = {
    "": Quality(),
    "IV": Quality.Invalid,
    "NT": Quality.NonTopical,
    "SB": Quality.Substituted,
    "BL": Quality.Blocked,
}

# For each family: its types, its table, the limits of its value, and the conversion to c104's information.
# c104's Byte32 turns a number below 2**31 into zero.
MONITORED_FAMILIES = [
    ((Type.M_SP_NA_1, Type.M_SP_TB_1), "binary_input", (0, 1), c104.SingleInfo, bool),
    ((Type.M_DP_NA_1, Type.M_DP_TB_1), "double_bit_input", (0, 3), c104.DoubleInfo, c104.Double),
    ((Type.M_BO_NA_1, Type.M_BO_TB_1), "analog_input", (2**31, 2**32 - 1), c104.BinaryInfo, c104.Byte32),
    ((Type.M_ME_NB_1, Type.M_ME_TE_1), "analog_input", (-32768, 32767), c104.ScaledInfo, c104.Int16),
    ((Type.M_ME_NC_1, Type.M_ME_TF_1), "analog_input", (-(10**6), 10**6), c104.ShortInfo, float),
]


class Session:
    def __init__(self, server_port, configuration):
        self.random = random.Random(configuration["seed"])
        self.has_maintenance = configuration["has_maintenance"]
        self.log = []
        self.now = None
        self.load = 0.0
        self.energy = 0
        self.frames = queue.Queue()
        self.server = c104.Server(ip=LOOPBACK, port=server_port)
        self.client = c104.Client(command_timeout_ms=COMMAND_TIMEOUT_MS)
        self.client.originator_address = 3
        self.connection = self.client.add_connection(LOOPBACK, configuration["proxy_port"], c104.Init.MUTED)
        # The server's point and the client's, by common address and object address.
        self.points = {}
        self.stations = {
            address: (self.server.add_station(address), self.connection.add_station(address)) for address in STATIONS
        }

    def add_point(self, station, address, point_type, **options):
        server_point, client_point = (side.add_point(address, point_type, **options) for side in self.stations[station])
        self.points[station, address] = server_point, client_point

        def on_command(
            point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage
        ) -> c104.ResponseState:
            return c104.ResponseState.SUCCESS if self.execute_command(station, point) else c104.ResponseState.FAILURE

        if point_type.name.startswith("C"):
            server_point.on_receive(on_command)

    def execute_command(self, _station, _point):
        return True

    def connect(self):
        def on_frame(connection: c104.Connection, data: bytes) -> None:
            self.frames.put(data)

        self.connection.on_receive_raw(on_frame)
        self.server.start()
        self.client.start()
        self.wait_for_state(c104.ConnectionState.OPEN_MUTED)
        self.connection.unmute()
        self.wait_for_state(c104.ConnectionState.OPEN)

    def wait_for_state(self, state):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.connection.state != state:
            assert time.monotonic() < deadline, f"the client is {self.connection.state}, expected {state}"
            time.sleep(0.005)

    def wait_for_asdus(self, *expected, timeout=TIMEOUT_SECONDS):
        """Waits until the client has received an ASDU for each pair of type and cause. A select does not count."""
        remaining = [(point_type.value, cause.value) for point_type, cause in expected]
        while remaining:
            frame = self.frames.get(timeout=timeout)
            key = (frame[6], frame[8] & 0x3F) if len(frame) > 6 else None
            if key in remaining and not (frame[6] == Type.C_DC_NA_1.value and frame[15] & SELECT_BIT):
                remaining.remove(key)

    def report(self, station, infos, cause=c104.Cot.SPONTANEOUS):
        """Sends `infos`, which are by object address and of one type, in one ASDU. Waits until the client has them."""
        points = [self.points[station, address][0] for address in infos]
        for point, info in zip(points, infos.values()):
            point.info = info
        assert self.server.transmit_batch(c104.Batch(cause, points))
        # The server sends its queue when a frame arrives, and otherwise only after 100 ms.
        self.connection.counter_interrogation(station, wait_for_response=False)
        self.wait_for_asdus((points[0].type, cause), (Type.C_CI_NA_1, c104.Cot.ACTIVATION_TERMINATION))

    def send_command(self, station, address, info):
        point = self.points[station, address][1]
        point.info = info
        confirmation = point.type, c104.Cot.ACTIVATION_CON
        while not point.transmit(c104.Cot.ACTIVATION) and point.command_mode != c104.CommandMode.DIRECT:
            # After a missed confirmation of the select, the client sends no execute.
            with contextlib.suppress(queue.Empty):
                return self.wait_for_asdus(confirmation, timeout=SELECT_RETRY_SECONDS)
        return self.wait_for_asdus(confirmation)


class TypeSession(Session):
    """Sends random values of each type in each step."""

    def __init__(self, server_port, configuration):
        super().__init__(server_port, configuration)
        for point_type in self.generate_infos():
            self.add_point(STATIONS[1], 0xFF_0000 + point_type.value, point_type)
        self.connect()

    def generate_infos(self):
        """Returns, by type, the table, the value on the wire, the quality's name and c104's information."""
        infos = {}
        for types, table, limits, create_info, convert in MONITORED_FAMILIES:
            for point_type, recorded_at in zip(types, (None, self.now)):
                value = self.random.randint(*limits)
                # c104 does not send the quality of a bitstring.
                quality = "" if create_info is c104.BinaryInfo else self.random.choice(list(QUALITIES))
                infos[point_type] = table, value, quality, create_info(convert(value), QUALITIES[quality], recorded_at)
        for recorded_at, types in (
            (None, (Type.M_ST_NA_1, Type.M_ME_NA_1, Type.M_IT_NA_1, Type.C_SC_NA_1, Type.C_DC_NA_1, Type.C_RC_NA_1)),
            (
                self.now,
                (Type.M_ST_TB_1, Type.M_ME_TD_1, Type.M_IT_TB_1, Type.C_SC_TA_1, Type.C_DC_TA_1, Type.C_RC_TA_1),
            ),
        ):
            step = self.random.randint(-64, 63)
            fraction = self.random.randint(-4, 3) / 4
            count = self.random.randint(0, 2**31 - 1)
            state = self.random.randint(1, 2)
            tag = {"recorded_at": recorded_at}
            rows = [
                ("analog_input", step, c104.StepInfo(c104.Int7(step), transient=True, **tag)),
                ("analog_input", fraction, c104.NormalizedInfo(c104.NormalizedFloat(fraction), **tag)),
                ("counter", count, c104.BinaryCounterInfo(count, c104.UInt5(9), c104.BinaryCounterQuality(), **tag)),
                ("binary_output", state - 1, c104.SingleCmd(state == 2, c104.Qoc.SHORT_PULSE, **tag)),
                ("binary_output", state, c104.DoubleCmd(c104.Double(state), c104.Qoc.LONG_PULSE, **tag)),
                ("binary_output", state, c104.StepCmd(c104.Step(state), **tag)),
            ]
            infos |= {point_type: (table, value, "", info) for point_type, (table, value, info) in zip(types, rows)}
        for recorded_at, types in (
            (None, (Type.C_SE_NB_1, Type.C_SE_NC_1)),
            (self.now, (Type.C_SE_TB_1, Type.C_SE_TC_1)),
        ):
            value = self.random.randint(0, 32767)
            rows = [
                (-value, c104.ScaledCmd(c104.Int16(-value), recorded_at=recorded_at)),
                (value / 4, c104.ShortCmd(value / 4, recorded_at=recorded_at)),
            ]
            infos |= {point_type: ("analog_output", value, "", info) for point_type, (value, info) in zip(types, rows)}
        return infos

    def run_step(self, _index):
        for point_type, (table, value, quality, info) in self.generate_infos().items():
            address = 0xFF_0000 + point_type.value
            if point_type.name.startswith("M"):
                self.report(STATIONS[1], {address: info})
            else:
                self.send_command(STATIONS[1], address, info)
            has_time_tag = point_type.name.split("_")[2].startswith("T")
            time_ms = round(self.now.timestamp() * 1000) if has_time_tag else "-"
            self.log.append(f"{STATIONS[1]}, {point_type.name}, {table} {address}={value:.2f}, {quality}, {time_ms}")


class OperationSession(Session):
    """A control centre that receives changes, interrogates, operates a breaker and sets a limit."""

    def __init__(self, server_port, configuration):
        super().__init__(server_port, configuration)
        self.breaker_states = dict.fromkeys(STATIONS, c104.Double.ON)
        for station in STATIONS:
            for address in MEASUREMENTS:
                self.add_point(station, address, Type.M_ME_TF_1)
            self.add_point(station, ENERGY, Type.M_IT_NA_1)
            self.add_point(station, BREAKER, Type.M_DP_TB_1)
            self.points[station, BREAKER][0].value = c104.Double.ON
            self.add_point(station, BREAKER_COMMAND, Type.C_DC_NA_1, command_mode=c104.CommandMode.SELECT_AND_EXECUTE)
            self.add_point(station, BLOCKED_COMMAND, Type.C_SC_NA_1)
            self.add_point(station, SETPOINT, Type.C_SE_NC_1)
        self.connect()

    def execute_command(self, station, point):
        if point.io_address == SETPOINT:
            is_accepted = point.value <= MAX_SETPOINT
            entry = f"floating-point setpoint, analog_output {SETPOINT}={point.value:g}"
        elif point.io_address == BREAKER_COMMAND:
            is_accepted = True
            entry = f"double command, binary_output {BREAKER_COMMAND}={SWITCH_NAMES[point.value]}"
            self.breaker_states[station] = point.value
        else:
            is_accepted = False
            entry = f"single command, binary_output {point.io_address}={'ON' if point.value else 'OFF'}"
        self.log.append(f"{station}, {entry}, {'accepted' if is_accepted else 'refused'}")
        return is_accepted

    def toggle_breaker(self, station):
        target = c104.Double.OFF if self.breaker_states[station] == c104.Double.ON else c104.Double.ON
        self.send_command(station, BREAKER_COMMAND, c104.DoubleCmd(target))
        for state in (c104.Double.INTERMEDIATE, target):
            self.report(station, {BREAKER: c104.DoubleInfo(state, recorded_at=self.now)}, c104.Cot.RETURN_INFO_REMOTE)

    def run_step(self, index):
        self.load = 0.95 * self.load + self.random.uniform(-20, 20)
        self.energy += self.random.randint(20, 30)
        station = self.random.choice(STATIONS)
        self.points[station, ENERGY][0].value = self.energy
        changed = sorted(self.random.sample(MEASUREMENTS, self.random.randint(1, len(MEASUREMENTS))))
        values = {address: 500 * (address % 16) + self.load + self.random.uniform(-8, 8) for address in changed}
        self.report(
            station, {address: c104.ShortInfo(value, recorded_at=self.now) for address, value in values.items()}
        )
        if index % 180 == 0:
            is_broadcast = index % 360 == 0
            self.connection.interrogation(0xFFFF if is_broadcast else station, wait_for_response=False)
            termination = Type.C_IC_NA_1, c104.Cot.ACTIVATION_TERMINATION
            self.wait_for_asdus(*[termination] * (len(STATIONS) if is_broadcast else 1))
        if index % 40 == 11:
            self.toggle_breaker(station)
        if index % 24 == 5:
            self.send_command(station, SETPOINT, c104.ShortCmd(self.random.randint(50, 90)))
        if index % 100 == 17:
            self.send_command(STATIONS[0], BLOCKED_COMMAND, c104.SingleCmd(True))
        # c104 sends the machine's time, which is not the capture's.
        if self.has_maintenance and index % 100 == 50:
            self.connection.clock_sync(station, wait_for_response=False)
            self.wait_for_asdus((Type.C_CS_NA_1, c104.Cot.ACTIVATION_CON))
            self.log.append(f"{station}, clock synchronization, -, accepted")


def main():
    os.environ["TZ"] = "UTC"
    time.tzset()
    reservation = reserve_port()
    _, server_port = reservation.getsockname()
    configuration = read_configuration(server_port)
    session = {"types": TypeSession, "operation": OperationSession}[configuration["mode"]](server_port, configuration)
    for index, step in enumerate(read_steps()):
        session.now = datetime.datetime.fromtimestamp(step["time_ms"] / 1000, datetime.UTC)
        session.log = []
        session.run_step(index)
        write_line(session.log)
    session.client.stop()
    session.server.stop()


if __name__ == "__main__":
    main()
