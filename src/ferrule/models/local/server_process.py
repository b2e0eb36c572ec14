"""The child process: reads its settings as a line of JSON, prints its address, and serves until stdin closes."""

import json
import os
import sys


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to both
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.n_ctx = settings["path"], settings["window"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"] or params.cpuparams.n_threads
    params.verbosity, params.cache_ram_mib = 1, 512
    if settings["embedding"]:
        params.embedding, params.cache_ram_mib = True, 0
        params.n_batch = params.n_ubatch = settings["window"]  # an encoder takes a text in one piece
    # Without a key, any web page or local user could reach the port.
    params.api_keys, params.ui, params.endpoint_slots = [settings["key"]], False, False
    server = xllamacpp.Server(params)
    print(server.listening_address, file=parent, flush=True)
    sys.stdin.read()
    os._exit(0)  # without waiting for a reply that is still being written


if __name__ == "__main__":
    main()
