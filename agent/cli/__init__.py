"""The `intentd` command: one module for each subcommand. Heavy imports are lazy, to keep --help fast."""
