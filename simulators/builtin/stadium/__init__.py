"""The stadium: any closed path becomes a lane of cones with gates along it."""
