"""Make a data set from the simulator or from recordings."""

from holeshot.cli.options import use_cluster

callback = use_cluster
