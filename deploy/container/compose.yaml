# The daemon and its broker. docs/guides/deployment.md says how to make the passwords in .env.
name: intentd

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  intentd:
    <<: *confined
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    init: true
    depends_on: [mosquitto]
    stop_grace_period: 20s
    environment:
      INTENTD_MODEL: ${MODEL:-handmethat}
      INTENTD_BROKER: mqtt://mosquitto:1883
      INTENTD_USERNAME: intentd
      INTENTD_PASSWORD: ${DAEMON_PASSWORD:?set it in .env}
    volumes:
      - state:/var/lib/intentd
      - kernel:/var/cache/intentd

  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0
    user: "1883:1883"
    entrypoint: [sh, /mosquitto/config/start-broker.sh]
    environment:
      DAEMON_PASSWORD: ${DAEMON_PASSWORD:?set it in .env}
      SENSOR_PASSWORD: ${SENSOR_PASSWORD:?set it in .env}
      ROBOT_PASSWORD: ${ROBOT_PASSWORD:?set it in .env}
      OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:-}  # without it, nobody can send control messages
      VIEWER_PASSWORD: ${VIEWER_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:1883:1883
    volumes:
      - ./start-broker.sh:/mosquitto/config/start-broker.sh:ro
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../mosquitto.acl:/mosquitto/config/mosquitto.acl:ro
      - broker:/mosquitto/data

volumes:
  state:
  kernel:
  broker:
