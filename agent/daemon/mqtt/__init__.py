"""The broker connection, and the admission and acknowledgement of inputs."""
