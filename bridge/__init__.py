"""The server: transports, flights, deadlines, swapping, recording and the page."""
