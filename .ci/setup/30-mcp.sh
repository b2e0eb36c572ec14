# MCP servers that others wrote, and the conformance suite, which needs Node 22. The tests look in .services/mcp.
mcp_home=$PWD/.services/mcp
if [ ! -f "$mcp_home/.installed" ] || [ .ci/setup/30-mcp.sh -nt "$mcp_home/.installed" ]; then
  rm -rf "$mcp_home"
  micromamba create --yes --quiet --prefix "$mcp_home/node" --channel conda-forge nodejs=22 >/dev/null
  PATH=$mcp_home/node/bin:$PATH npm install --silent --no-audit --no-fund --no-package-lock --prefix "$mcp_home" \
    @modelcontextprotocol/server-everything@2026.8.31 \
    @modelcontextprotocol/server-filesystem@2026.8.31 \
    @modelcontextprotocol/conformance@0.2.0-alpha.12
  python3 -m venv "$mcp_home/python"
  "$mcp_home/python/bin/pip" install --quiet --disable-pip-version-check \
    mcp-server-time==2026.10.19 mcp-server-git==2026.10.19
  touch "$mcp_home/.installed"
fi
