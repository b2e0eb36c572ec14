"""Running a command confined to the workspace."""
