# The chat is tested in a real terminal.
debian tmux
