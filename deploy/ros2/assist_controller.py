"""When a robot may help. It follows the list of open assists, so a lost `cancel` cannot leave one running."""

import json
import time
from collections.abc import Callable
from typing import Any

Assist = dict[str, Any]
AssistKey = tuple[str, float]  # with `sent`, since a later episode may use an id again


class AssistController:
    """Calls `begin` for one assist at a time, once and within its `ttl`, and `stop` once it is over or in doubt.

    The robot is busy until `finish` is called, also after `stop`. `send` publishes a feedback message.
    """

    def __init__(
        self,
        begin: Callable[[Assist], None],
        stop: Callable[[Assist], None],
        send: Callable[[str], None],
        eta: float,
    ) -> None:
        self._begin, self._stop, self._send, self._eta = begin, stop, send, eta
        self._status: str | None = None
        self._is_connected = False
        self._open: dict[AssistKey, Assist] = {}
        self._started_until: dict[AssistKey, float] = {}
        self._running: Assist | None = None
        self._is_stopping = False
        self._unsent_result: dict[str, str] | None = None

    def on_status(self, status: str) -> None:
        self._status = status
        if status != "online":
            self._open = {}
        self._reconcile_motions()

    def on_open_assists(self, text: str) -> None:
        if self._status in (None, "online"):
            self._open = {_get_key(it): it for it in json.loads(text)["assists"]} if text else {}
        self._reconcile_motions()

    def on_connection(self, connected: bool) -> None:
        self._is_connected = connected
        self._reconcile_motions()

    def send_accepted(self) -> None:
        """Call it periodically, so that the daemon keeps the running assist's resources held."""
        if self._running and self._is_connected:
            self._send(json.dumps({"id": self._running["id"], "result": "accepted", "eta": self._eta}))

    def finish(self, assist: Assist, result: str) -> None:
        """Call it once the robot is at rest. `result` is done, failed or declined."""
        if self._running and _get_key(self._running) == _get_key(assist):
            self._unsent_result = {"id": self._running["id"], "result": result}
            self._running = None
            self._reconcile_motions()

    def _reconcile_motions(self) -> None:
        if self._unsent_result and self._is_connected:
            self._send(json.dumps(self._unsent_result))
            self._unsent_result = None
        allowed = self._open if self._is_connected and self._status == "online" else {}
        if self._running:
            if _get_key(self._running) not in allowed and not self._is_stopping:
                self._is_stopping = True
                self._stop(self._running)
            return
        now = time.time()
        self._started_until = {key: expiry for key, expiry in self._started_until.items() if now < expiry}
        for key, assist in allowed.items():
            expiry = assist["sent"] + assist["ttl"]
            if key not in self._started_until and now < expiry:
                self._started_until[key] = expiry
                self._running = assist
                self._is_stopping = False
                self.send_accepted()
                self._begin(assist)
                return


def _get_key(assist: Assist) -> AssistKey:
    return assist["id"], assist["sent"]
