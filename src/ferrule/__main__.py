import os
import sys

from ferrule.cli import main

# `python -m` imports from the current folder, where a model may write: its code would run outside the sandbox.
if sys.path[0] == os.getcwd():
    del sys.path[0]
main()
