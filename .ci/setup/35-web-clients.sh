# The real clients of the two front-end protocols. The tests look in .services/web, and use the MCP servers' Node.
web_home=$PWD/.services/web
if [ ! -f "$web_home/.installed" ] || [ .ci/setup/35-web-clients.sh -nt "$web_home/.installed" ]; then
  rm -rf "$web_home"
  DO_NOT_TRACK=1 PATH=$PWD/.services/mcp/node/bin:$PATH \
    npm install --silent --ignore-scripts --no-audit --no-fund --no-package-lock --prefix "$web_home" \
    @ag-ui/client@1.0.5 ai@6.0.357 ai7@npm:ai@7.1.24
  touch "$web_home/.installed"
fi
