"""The stick network: from the camera alone to four sticks."""
