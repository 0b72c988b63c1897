"""Score detectors, pilots and policies."""

from holeshot.cli.options import use_cluster

callback = use_cluster
