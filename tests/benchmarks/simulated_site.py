"""A simulated site with a learned profile, on which scenarios are replayed. The captures are piped to $GRIDTAP."""

import csv
import json
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from measure import GRIDTAP, run_checked

START = datetime(2025, 3, 3, tzinfo=UTC)
GRACE_PERIOD = timedelta(minutes=2)
PAGING_SEVERITIES = {"medium", "high", "critical"}
MINUTES_PER_DAY = 24 * 60


@dataclass
class Page:
    first_seen: datetime
    kind: str
    behaviour: str
    summary: str


class Site:
    """A simulated site, with a profile that is learned from `learning_days` and declares the standby."""

    def __init__(self, seed: int, layout_options: list[str], learning_days: int, directory: Path) -> None:
        self.seed = seed
        self.learning_days = learning_days
        self.profile = directory / "site.profile"
        self.labels = directory / "labels.csv"
        self.simulate_arguments = ["simulate", f"--seed={seed}", *layout_options]
        points = directory / "points.csv"
        log = run_checked(*self.simulate_arguments, "--duration=1s", "--out=/dev/null", "--out-points", points).stderr
        addresses = re.search(r"master is (\S+) and its standby is (\S+)\.", log)
        if addresses is None:
            raise RuntimeError(f"no master address in the output of simulate: {log}")
        options = ["--points", points] if seed % 2 == 0 else []
        self.pipe_simulation([f"--duration={learning_days}d"], ["learn", "-", "--out", self.profile, *options])
        baseline = directory / "baseline.txt"
        standby = f"standby ip={addresses[2]} for={addresses[1]}\n"
        baseline.write_text(run_checked("baseline", "show", self.profile).stdout + standby)
        run_checked("baseline", "load", self.profile, baseline)

    def pipe_simulation(self, options: list[str], arguments: list[object]) -> str:
        """Runs gridtap with `arguments` on the capture that `options` describe, and returns its output."""
        simulate = [GRIDTAP, *self.simulate_arguments, "--out=/dev/stdout", *options]
        with subprocess.Popen(simulate, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as simulator:
            command = [GRIDTAP, *map(str, arguments)]
            result = subprocess.run(command, stdin=simulator.stdout, capture_output=True, text=True, check=False)
            if result.returncode:
                raise RuntimeError(f"{command}: {result.stderr}")
            log = simulator.communicate()[1]
        if simulator.returncode:
            raise RuntimeError(f"{simulate}: {log.decode()}")
        return result.stdout

    def replay_scenarios(self, scenarios: list[str], day_count: int) -> list[Page]:
        """Replays `day_count` days after learning, with each of `scenarios` at random in its own part of them."""
        rng = random.Random(self.seed)
        part_minutes = day_count * MINUTES_PER_DAY // len(scenarios)
        start = START + timedelta(days=self.learning_days)
        options = [f"--start={start.isoformat()}", f"--duration={day_count}d", f"--out-labels={self.labels}"]
        for index, scenario in enumerate(rng.sample(scenarios, len(scenarios))):
            options.append(f"--scenario={scenario}@{index * part_minutes + rng.randrange(15, part_minutes - 75)}m")
        output = self.pipe_simulation(options, ["replay", "-", "--json", "--profile", self.profile])
        return [
            Page(datetime.fromisoformat(alert["first_seen"]), alert["kind"], alert["behaviour"], alert["summary"])
            for alert in map(json.loads, output.splitlines())
            if alert["severity"] in PAGING_SEVERITIES
        ]

    def print_false_pages(self, pages: list[Page]) -> None:
        for page in pages:
            print(f"site {self.seed}: false page at {page.first_seen} {page.kind}: {page.summary}", flush=True)


def measure_attacks(
    site: Site,
    scenarios: list[str],
    attack_counts: Counter[str],
    detected_counts: Counter[str],
    behaviours: dict[str, str] | None = None,
) -> int:
    """Runs `scenarios` in two days, adds the results to the counters, and returns the number of false pages.

    If `behaviours` is given, an alert must also have the behaviour that it lists for the scenario.
    """
    pages = site.replay_scenarios(scenarios, 2)
    for label in csv.DictReader(site.labels.read_text().splitlines()):
        start = datetime.fromisoformat(label["start"])
        end = datetime.fromisoformat(label["end"]) + GRACE_PERIOD
        other_pages = [page for page in pages if not start <= page.first_seen <= end]
        attack_counts[label["label"]] += 1
        named = {page.behaviour for page in pages if page not in other_pages and page.kind in label["kinds"].split()}
        if behaviours[label["label"]] in named if behaviours else named:
            detected_counts[label["label"]] += 1
        else:
            print(f"site {site.seed}: missed {label['label']} at {start}", flush=True)
        pages = other_pages
    site.print_false_pages(pages)
    return len(pages)


def print_attack_counts(attack_counts: Counter[str], detected_counts: Counter[str]) -> None:
    for scenario in sorted(attack_counts):
        print(f"{scenario}: {detected_counts[scenario]} of {attack_counts[scenario]}")
    print(f"Detected: {detected_counts.total()} of {attack_counts.total()}")
