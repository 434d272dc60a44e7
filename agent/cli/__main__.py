"""`python -m agent.cli` is `intentd`."""

from agent.cli.main import main

main()
