"""From a belief to triggers. `policy` decides, and `intentions` and `assists` own ids, timers and resources."""
