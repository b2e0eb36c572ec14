# The tiny local model and the embedding model. Fetched here, so that a slow download is not counted against a test's time limit.
make install
.venv/bin/python -c 'from ferrule.models.local.files import locate; locate("tiny"); locate("embedding")'
