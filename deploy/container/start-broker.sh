#!/bin/sh
# Hashes the passwords in the environment, one for each user of the access list, and starts the broker.
set -eu
umask 077
printf 'intentd:%s\nsensor:%s\nrobot:%s\nviewer:%s\n' \
    "$DAEMON_PASSWORD" "$SENSOR_PASSWORD" "$ROBOT_PASSWORD" "$VIEWER_PASSWORD" >/tmp/passwords
[ -z "${OPERATOR_PASSWORD:-}" ] || printf 'operator:%s\n' "$OPERATOR_PASSWORD" >>/tmp/passwords
mosquitto_passwd -U /tmp/passwords
exec mosquitto -c /mosquitto/config/mosquitto.conf
