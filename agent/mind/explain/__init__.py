"""Why the tracker believes and triggers what it does. Nothing here changes a stream."""
