"""A real llama.cpp server in its embedding mode. It prints its address and serves until stdin closes."""

import os
import sys

parent = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

import xllamacpp  # noqa: E402

params = xllamacpp.CommonParams()
params.model.path, params.api_keys = sys.argv[1], [sys.argv[2]]
params.embedding, params.pooling_type = True, xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_MEAN
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
params.n_ctx, params.verbosity, params.ui = 2048, 1, False
server = xllamacpp.Server(params)
print(server.listening_address, file=parent, flush=True)
sys.stdin.read()
os._exit(0)
