"""Reading, searching and changing the workspace's files."""
