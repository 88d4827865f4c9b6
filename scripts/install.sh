#!/bin/sh
# Usage, from the repository root: [PYTHON=interpreter] scripts/install.sh VENV_DIRECTORY UV_PIP_INSTALL_ARGUMENT...
# Creates the virtual environment if necessary and installs into it. Does nothing if it is up to date.
# This is a shell script because it must also run where python3 is missing or unsupported.
set -eu

venv_directory=$1
shift
venv_python=$venv_directory/bin/python

exit_with_error() {
  echo "error: $*" >&2
  exit 1
}

# Prints the real path of the base interpreter of command $1. Fails if it does not run or is older than 3.14.
resolve_interpreter() {
  "$1" -c 'import os, sys
if sys.version_info < (3, 14): sys.exit(1)
print(os.path.realpath(sys._base_executable))' 2>/dev/null
}

# A pyenv shim fails if the version in .python-version is not installed, or does not provide command $1.
# So retry outside the repository, and then with the version in the command's name.
resolve_command() {
  resolve_interpreter "$1" ||
    (cd / && resolve_interpreter "$1") ||
    (export PYENV_VERSION="${1#python}" && resolve_interpreter "$1")
}

# Prints pip's setting $1, from its environment variables or else its configuration files.
get_pip_setting() {
  for section in :env: install global; do
    echo "$pip_settings" | sed -n "s/^$section\.$1='\(.*\)'\$/\1/p"
  done | sed -n 1p
}

venv_interpreter=$(resolve_interpreter "$venv_python") || venv_interpreter=
if [ -n "${PYTHON:-}" ]; then
  interpreter=$(resolve_command "$PYTHON") || {
    version=$("$PYTHON" --version 2>&1) || version="not a working interpreter"
    exit_with_error "foretick requires Python 3.14 or later, but PYTHON=$PYTHON is $version."
  }
elif [ -n "$venv_interpreter" ]; then
  interpreter=$venv_interpreter
else
  interpreter=$(resolve_command python3 || resolve_command python3.14 || resolve_command python3.15) || {
    version=$(cd / && python3 --version 2>&1) || version="not a working interpreter"
    exit_with_error "foretick requires Python 3.14 or later, but python3 is $version," \
      "and neither python3.14 nor python3.15 is on PATH. Install one, or set PYTHON to its path."
  }
fi

if [ "$interpreter" != "$venv_interpreter" ] || [ ! -e "$venv_directory/bin/pip" ]; then
  # --clear deletes the directory's contents.
  if [ ! -f "$venv_directory/pyvenv.cfg" ] && [ -n "$(ls -A "$venv_directory" 2>/dev/null)" ]; then
    exit_with_error "$venv_directory is not empty and is not a virtual environment. Remove it, or set VENV to another path."
  fi
  echo "Creating $venv_directory with $("$interpreter" --version)"
  "$interpreter" -m venv --clear "$venv_directory"
fi

# One stamp file per argument list, so that `make test` and `make integration` do not invalidate each other.
stamp_file=$venv_directory/installed-$(echo "$*" | cksum | cut -d ' ' -f 1)
checksum=$({ pwd -P && cat pyproject.toml constraints.txt benchmarks/peers.txt; } | cksum)
[ "$(cat "$stamp_file" 2>/dev/null)" != "$checksum" ] || exit 0

echo "Installing uv into $venv_directory"
"$venv_python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

# uv does not read pip's configuration. uv's own environment variables take precedence.
pip_settings=$("$venv_python" -m pip config list)
index_url=$(get_pip_setting index-url)
certificate_file=$(get_pip_setting cert)
[ -z "$index_url" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-$index_url}}"
[ -z "$certificate_file" ] || export SSL_CERT_FILE="${SSL_CERT_FILE:-$certificate_file}"

echo "Installing packages and compiling bytecode. With PyTorch, a first install on Linux takes about 7 GB."
"$venv_directory/bin/uv" pip install --python "$venv_python" --compile-bytecode "$@"
echo "$checksum" >"$stamp_file"
