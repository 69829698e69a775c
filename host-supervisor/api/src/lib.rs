//! The WebSocket and HTTP API, and its client.
