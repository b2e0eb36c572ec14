# The sandbox, the search's fast path, and a second toolchain to run inside the sandbox.
debian bubblewrap ripgrep
command -v node >/dev/null || debian nodejs
command -v npm >/dev/null || debian npm
