"""The built-in simulator: one drone on one track, for one race."""

import numpy as np

from holeshot.protocol import Camera, Control
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.base import SimulatorBase
from holeshot.simulators.builtin.airframes import find_airframe
from holeshot.simulators.builtin.environments import (
    EnvironmentFactory,
    find_environment,
    get_default_camera,
)
from holeshot.simulators.builtin.quad import Quad
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_setup import DEFAULT_SETUP, VehicleSetup


class Simulator(SimulatorBase):
    """The built-in quad and renderer. Pass it to `holeshot.clients.fly`.

    Args:
        track: The track to fly.
        rules: The settings of the race. None uses the defaults.
        airframe: The vehicle. None uses the track's `quad`.
        camera: The camera. None uses the default of the track's environment.
        environment_factory: Creates the environment, in place of the one that `track` names.
        fps: The camera's frame rate.

    Raises:
        InputError: If the vehicle cannot fly the track.
    """

    quad: Quad

    def __init__(
        self,
        track: Track,
        rules: Rules | None = None,
        *,
        airframe: Airframe | None = None,
        camera: Camera | None = None,
        environment_factory: EnvironmentFactory | None = None,
        fps: float = 60.0,
    ) -> None:
        rules = rules or Rules()
        self.airframe = airframe = airframe or find_airframe(track.quad)
        race = RaceState(track, rules, airframe.vehicle)
        create_environment = environment_factory or find_environment(track.environment)
        true_camera = camera
        if rules.conditions != "ideal":
            camera = camera or get_default_camera(track)
            true_camera = race.perturbation.apply_to_camera(camera)
        environments = [
            create_environment(layout, true_camera, rules.seed, rules.light)
            for layout in race.layouts
        ]
        Quad(airframe, track.start).fly(Control.rates(0.0), 1e-3, np.zeros(6))  # compile it now
        quad = Quad(airframe, track.start, race.perturbation)
        super().__init__(race, airframe.vehicle, quad, environments, fps, camera)


def create_simulator(track: Track, rules: Rules, setup: VehicleSetup = DEFAULT_SETUP) -> Simulator:
    camera = setup.get_camera(get_default_camera(track))
    return Simulator(track, rules, airframe=setup.load_airframe(track), camera=camera)
