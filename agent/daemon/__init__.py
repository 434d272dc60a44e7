"""The tracker on MQTT. `core` turns messages into publications without I/O; `service` runs it on a `link`."""
