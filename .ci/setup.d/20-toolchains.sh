# The compilers and test runners that `ukemi run` is tested with.
apt_install gcc libc6-dev
command -v go >/dev/null || conda_install go go-nocgo
command -v cargo >/dev/null || conda_install rust rust

node_tools=${XDG_CACHE_HOME:-$HOME/.cache}/ukemi-ci/node-tools
if [[ ! -x $node_tools/node_modules/.bin/vitest ]]; then
  mkdir -p "$node_tools"
  npm install --silent --no-audit --no-fund --prefix "$node_tools" typescript@7 jest@30 vitest@4
fi
export PATH=$PATH:$node_tools/node_modules/.bin
