"""Measures the detection of the IEC 104 scenarios, and the false pages without them, on simulated sites.

A site has 2 to 4 stations, by its seed; the even seeds have a point list. An attack counts as detected if a paging
alert with its kind and its behaviour opens in it or within two minutes of its end. Every paging alert outside those
periods is false. The quiet days have each benign scenario twice a week. The binary is $GRIDTAP.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from simulated_site import Site, measure_attacks, print_attack_counts

# The behaviour that names each attack.
BEHAVIOURS = {
    "iec104-foreign-command": "foreign-write",
    "iec104-foreign-interrogation": "foreign-read",
    "iec104-foreign-start": "identity-read",
    "iec104-execute-without-select": "operate-without-select",
    "iec104-address-scan": "point-sweep",
    "iec104-common-address-scan": "unit-sweep",
    "iec104-injected-request": "injected-message",
    "iec104-injected-values": "injected-message",
    "iec104-replay": "replayed-message",
    "iec104-stop-data-transfer": "disable-unsolicited",
    "iec104-reset-process": "restart",
    "iec104-wrong-clock": "time-write",
    "iec104-threshold-change": "settings-change",
    "iec104-takeover": "master-takeover",
    "iec104-command-walk": "command-walk",
    "iec104-master-command-walk": "command-walk",
    "iec104-second-connection-command": "concurrent-write",
}
BENIGN_EVENTS = [
    "iec104-switchover",
    "iec104-connection-failure",
    "iec104-reconnect",
    "iec104-half-open-reconnect",
    "iec104-restart",
    "iec104-interrogation",
    "iec104-pause",
    "iec104-cancelled-select",
    "iec104-tap-loss",
    "iec104-fault",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--learning-days", type=int, default=2)
    parser.add_argument("--quiet-days", type=int, default=7, help="for each site; 0, or at least 2")
    arguments = parser.parse_args()
    attack_counts: Counter[str] = Counter()
    detected_counts: Counter[str] = Counter()
    attack_false_count = 0
    quiet_false_count = 0
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            options = ["--meters=0", "--outstations=0", f"--iec104-stations={2 + seed % 3}"]
            site = Site(seed, options, arguments.learning_days, Path(directory))
            attack_false_count += measure_attacks(site, list(BEHAVIOURS), attack_counts, detected_counts, BEHAVIOURS)
            if arguments.quiet_days:
                scenarios = BENIGN_EVENTS * max(2 * arguments.quiet_days // 7, 1)
                pages = site.replay_scenarios(scenarios, arguments.quiet_days)
                site.print_false_pages(pages)
                quiet_false_count += len(pages)
    print_attack_counts(attack_counts, detected_counts)
    print(f"False pages between the attacks: {attack_false_count}")
    print(f"False pages in {len(arguments.seeds)} x {arguments.quiet_days} quiet days: {quiet_false_count}")


if __name__ == "__main__":
    main()
