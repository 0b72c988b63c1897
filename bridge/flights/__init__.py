"""Flight state: deadlines, events and statistics."""
