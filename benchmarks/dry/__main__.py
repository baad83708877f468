"""Print what each job takes on the dry GPU."""

import sys

from benchmarks.dry.survey import CHIPS, on_chip

for name, dispatches in on_chip(CHIPS[0], sys.argv[1:]).items():
    print(f"{name:32}{len(dispatches):6,} dispatches{max(each.workgroups for each in dispatches):9,} workgroups")
