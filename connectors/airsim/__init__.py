"""AirSim, Colosseum, Cosys-AirSim and the AirSim Drone Racing Lab."""
