"""What the model sees: which tools, how much of each result, and how much of the past."""
