"""The outside world as events: codecs, recordings, domain adapters and simulators."""
