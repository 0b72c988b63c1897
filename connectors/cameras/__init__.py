"""Real cameras: devices, network streams, video files and directories of images."""
