"""The agent: inference and decisions, the daemon around them and the command line."""
