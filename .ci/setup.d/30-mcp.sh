# The reference MCP servers, which `ukemi mcp` is tested against.
mcp_servers=${XDG_CACHE_HOME:-$HOME/.cache}/ukemi-ci/mcp
if [[ ! -x $mcp_servers/node_modules/.bin/mcp-server-everything ]]; then
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$mcp_servers" \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
fi
export PATH=$PATH:$mcp_servers/node_modules/.bin
