"""False alarms of `diagnose` on healthy networks: `python -m tests.diagnosis.false_alarms`."""

import sys
from collections import Counter

import tinygrad_xor as tx
from tests.diagnosis.networks import HEALTHY, train

STAGES = 0, 20, 80  # further steps of training before each diagnosis


def diagnoses(build):
    model, loss = build()
    optimizer = tx.optim.Adam(model.parameters(), 0.02)
    for steps in STAGES:
        train(optimizer, loss, steps)
        yield tx.diagnose(loss(), model, optimizer)


if __name__ == "__main__":
    seeds, alarms, total = int(sys.argv[1]) if sys.argv[1:] else 20, Counter(), 0
    for build in HEALTHY:
        for seed in range(seeds):
            tx.manual_seed(1000 + seed)
            for stage, found in enumerate(diagnoses(build)):
                alarms.update((build.__name__, stage, finding.kind) for finding in found)
                total += bool(found)
    for (name, stage, kind), count in alarms.items():
        print(
            f"{name}, after {sum(STAGES[: stage + 1])} steps: {kind} for {count} of {seeds} seeds"
        )
    print(f"{total} of {len(HEALTHY) * seeds * len(STAGES):,} diagnoses of {len(HEALTHY)} networks")
