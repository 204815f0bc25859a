"""Measures the detection of misuse of the approved master, and the false pages without it, on simulated sites.

The seeds take the layouts in turn; the even ones have a point list. An attack counts as detected if a paging alert
of one of its kinds opens in it or within two minutes of its end. Every paging alert outside those periods is false. The
quiet days have each benign scenario once a week. The binary is $GRIDTAP, and the captures are piped to it.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from simulated_site import Site, measure_attacks, print_attack_counts

# The numbers of meters and of outstations. Without an outstation, a meter that connects for each poll gets writes.
DEFAULT_LAYOUTS = [(1, 1), (3, 0), (2, 2), (0, 1), (4, 1)]
ATTACKS = [
    "second-connection-write",
    "second-connection-reads",
    "setpoint-oscillation",
    "setpoint-ratchet",
    "capacitor-against-load",
    "pump-against-level",
]
BENIGN_EVENTS = [
    "reconnect",
    "half-open-reconnect",
    "write-after-reconnect",
    "setpoint-corrections",
    "setpoint-raise-and-lower",
]


def add_prefixes(names: list[str], meter_count: int, outstation_count: int) -> list[str]:
    """Returns the scenario of each of `names` for each protocol of a site."""
    prefixes = ["modbus"] * (meter_count > 0) + ["dnp3"] * (outstation_count > 0)
    return [f"{prefix}-{name}" for prefix in prefixes for name in names]


def measure_quiet_days(site: Site, meter_count: int, outstation_count: int, day_count: int) -> int:
    """Returns the number of false pages."""
    scenarios = [*add_prefixes(BENIGN_EVENTS, meter_count, outstation_count), "failover"]
    scenarios += ["reconnect-all"] * (meter_count > 0) + ["connection-per-poll"] * (meter_count > 1)
    scenarios += ["operator-switching", "fault", "reboot"] * (outstation_count > 0)
    pages = site.replay_scenarios(scenarios * max(day_count // 7, 1), day_count)
    site.print_false_pages(pages)
    return len(pages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--learning-days", type=int, default=7)
    parser.add_argument("--quiet-days", type=int, default=28, help="for each site; 0, or at least 2")
    parser.add_argument("--layout", type=int, nargs=2, action="append", metavar=("METERS", "OUTSTATIONS"))
    arguments = parser.parse_args()
    layouts = arguments.layout or DEFAULT_LAYOUTS
    attack_counts: Counter[str] = Counter()
    detected_counts: Counter[str] = Counter()
    attack_false_count = 0
    quiet_false_count = 0
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            meter_count, outstation_count = layouts[seed % len(layouts)]
            options = ["--automation", f"--meters={meter_count}", f"--outstations={outstation_count}"]
            site = Site(seed, options, arguments.learning_days, Path(directory))
            attacks = 2 * add_prefixes(ATTACKS, meter_count, outstation_count)
            attack_false_count += measure_attacks(site, attacks, attack_counts, detected_counts)
            if arguments.quiet_days:
                quiet_false_count += measure_quiet_days(site, meter_count, outstation_count, arguments.quiet_days)
    print_attack_counts(attack_counts, detected_counts)
    print(f"False pages between the attacks: {attack_false_count}")
    print(f"False pages in {len(arguments.seeds)} x {arguments.quiet_days} quiet days: {quiet_false_count}")


if __name__ == "__main__":
    main()
