"""From a function or a JSON definition to a tool; checking its arguments, running it, rendering its result."""
