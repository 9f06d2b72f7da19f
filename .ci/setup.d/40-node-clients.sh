# The official OpenAI and Anthropic clients for Node, which the gateway is tested with.
export UKEMI_TEST_NODE_CLIENTS=${XDG_CACHE_HOME:-$HOME/.cache}/ukemi-ci/node-clients
if [[ ! -d $UKEMI_TEST_NODE_CLIENTS/node_modules/@anthropic-ai/sdk ]]; then
  mkdir -p "$UKEMI_TEST_NODE_CLIENTS"
  npm install --silent --no-audit --no-fund --prefix "$UKEMI_TEST_NODE_CLIENTS" openai @anthropic-ai/sdk
fi
