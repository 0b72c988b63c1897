"""Building a track from a recorded lap, by SLAM with gates as landmarks."""
