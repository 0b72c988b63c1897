"""Gymnasium environments. Importing this package registers `Race-v0`."""

import gymnasium

gymnasium.register(
    "Race-v0",
    entry_point="holeshot.simulators.envs.race_env:RaceEnv",
    vector_entry_point="holeshot.simulators.envs.race_env:RaceVectorEnv",
)
