"""Racing through gates: image, detections, gate map, trajectory, control."""
