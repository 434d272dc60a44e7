"""The MQTT interface: topic names, payload types and schemas, broker addresses and stream partitions."""
