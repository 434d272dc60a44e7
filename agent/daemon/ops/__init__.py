"""Operating a running daemon: the admin socket, metrics, logs, maintenance tasks and systemd."""
