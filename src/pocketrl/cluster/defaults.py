"""Defaults and limits, apart from Dask so that the commands' help need not load it."""

WAIT = 60.0  # seconds with jobs to do and no worker to take them
TRIES = 3  # workers that may be lost under one job
SILENCE = 30.0  # seconds without a heartbeat, after which a worker counts as lost
RESERVE = 20.0  # percent of a battery that is left to its owner
HOT = 45.0  # degrees Celsius, of a battery
MAX_COST = 1e18  # of one job, in any unit
OBJECTIVES = ("makespan", "turnaround")  # the time until the last job is back; the mean of all
