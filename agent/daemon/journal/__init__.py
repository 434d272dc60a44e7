"""The state directory: the SQLite journal, snapshots, recovery and erasure."""
