# Parameters for the ROS 2 package mqtt_client, for the one stream kitchen-1:
#   ros2 run mqtt_client mqtt_client --ros-args --params-file bridge.yaml
# Every ROS message is a std_msgs/String that holds the JSON.
/**/*:
  ros__parameters:
    broker:
      host: 127.0.0.1
      port: 1883
      # With the access list, add a user that has the rights of both `sensor` and `robot`.
      #user: bridge
      #pass: ...
    client:
      keep_alive_interval: 2.0  # so that a dead link is soon noticed
    bridge:
      ros2mqtt:
        ros_topics: [/intentd/events, /intentd/feedback]
        /intentd/events:
          mqtt_topic: intentd/events/kitchen-1
          primitive: true
          ros_type: std_msgs/msg/String
          advanced:
            ros: {queue_size: 100, qos: {reliability: reliable, durability: volatile}}
            mqtt: {qos: 1}
        /intentd/feedback:
          mqtt_topic: intentd/feedback/kitchen-1
          primitive: true
          ros_type: std_msgs/msg/String
          advanced:
            ros: {queue_size: 100, qos: {reliability: reliable, durability: volatile}}
            mqtt: {qos: 1}
      mqtt2ros:
        mqtt_topics: [intentd/status, intentd/open_assists/kitchen-1, intentd/belief/kitchen-1]
        # What MQTT retains is transient_local, so that a node which starts later receives it too.
        intentd/status:
          ros_topic: /intentd/status
          primitive: true
          ros_type: std_msgs/msg/String
          advanced:
            ros: {queue_size: 1, qos: {reliability: reliable, durability: transient_local}}
            mqtt: {qos: 1}
        intentd/open_assists/kitchen-1:
          ros_topic: /intentd/open_assists
          primitive: true
          ros_type: std_msgs/msg/String
          advanced:
            ros: {queue_size: 1, qos: {reliability: reliable, durability: transient_local}}
            mqtt: {qos: 1}
        intentd/belief/kitchen-1:
          ros_topic: /intentd/belief
          primitive: true
          ros_type: std_msgs/msg/String
