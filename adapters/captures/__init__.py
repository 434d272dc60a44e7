"""MQTT messages saved in a file by `intentd record` or `mosquitto_sub`."""
