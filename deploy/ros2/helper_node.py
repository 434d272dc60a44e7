"""A ROS 2 node that follows intentd through bridge.yaml. Put your robot's motions in `begin` and `stop`."""

from typing import Any

import rclpy
from assist_controller import Assist, AssistController
from mqtt_client_interfaces.srv import IsConnected
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

RETAINED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
POLL_SECONDS = 0.5
ETA_SECONDS = 10.0  # how long a motion takes


class Helper(Node):
    def __init__(self) -> None:
        super().__init__("intentd_helper")
        self._controller = controller = AssistController(
            self.begin, self.stop, self._send_feedback, ETA_SECONDS
        )
        self.create_subscription(String, "/intentd/status", lambda m: controller.on_status(m.data), RETAINED)
        self.create_subscription(
            String, "/intentd/open_assists", lambda m: controller.on_open_assists(m.data), RETAINED
        )
        self._feedback = self.create_publisher(String, "/intentd/feedback", 100)
        self._bridge = self.create_client(IsConnected, "/mqtt_client/is_connected")
        self._request: Any = None
        self.create_timer(POLL_SECONDS, self._check_connection)
        self.create_timer(ETA_SECONDS / 2, controller.send_accepted)

    def begin(self, assist: Assist) -> None:
        """Start the motion, without waiting for it. Call `report` when it has ended."""
        self.get_logger().info(f"begin {assist['assist']}")

    def stop(self, assist: Assist) -> None:
        """Halt the motion. Call `report` only once the robot is at rest, since that frees its resources."""
        self.get_logger().info(f"stop {assist['assist']}")
        self.report(assist, "failed")

    def report(self, assist: Assist, result: str) -> None:
        """`result` is done, failed or declined."""
        self._controller.finish(assist, result)

    def _send_feedback(self, text: str) -> None:
        self._feedback.publish(String(data=text))

    def _check_connection(self) -> None:
        """A bridge that has not answered by the next poll counts as disconnected."""
        request = self._request
        is_answered = request is not None and request.done()
        if request is not None and not is_answered:
            self._bridge.remove_pending_request(request)
        self._controller.on_connection(is_answered and request.result().connected)
        self._request = self._bridge.call_async(IsConnected.Request())


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(Helper())
