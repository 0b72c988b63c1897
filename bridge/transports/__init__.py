"""TCP, TLS, WebSocket and HTTP servers, and the openpi protocol."""
