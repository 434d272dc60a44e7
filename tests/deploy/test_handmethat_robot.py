from deploy.handmethat_robot import Link, Outcome, Robot
from tests.agent.live import TIMEOUT, open_tap, start_daemon
from tests.agent.mind.test_requests import OPENING, SHELF, TABLE, TURN

REPLIES = {
    "move to shelf": "You move from the floor to the shelf.",
    "open sack#0": "You open the red sack.",
    "pick up book#2 from sack#0": "You pick up the book (book#2) from the red sack at the shelf.",
    "move to human": "You move from the shelf to the human.",
    "give book#2 to human": "You give the book (book#2) to human.",
    "move to table": "You move from the human to the table.",
    "pick up hat#1": "You pick up the hat (hat#1) from the table.",
    "give hat#1 to human": "You give the hat (hat#1) to human.\nYou reach the goal!\n",
}


async def test_the_robot_brings_the_next_object_after_a_wrong_one(mosquitto, intentd):
    start_daemon(intentd, mosquitto, model="handmethat")
    async with open_tap(mosquitto) as tap:
        await tap.wait_for_status(b"online")
    commands = []

    def run_command(command):
        commands.append(command)
        return REPLIES[command], "goal" in REPLIES[command]

    link = Link(mosquitto.host, mosquitto.port, "intentd")
    opening = OPENING.format("the dusty one") + TABLE + SHELF.replace("open", "closed") + TURN
    outcome = Robot(link, run_command, opening, TIMEOUT).play_episode()
    link.close()
    assert outcome == Outcome(is_completed=True, step_count=9, trip_count=2)
    assert list(dict.fromkeys(commands)) == list(REPLIES)
