# Sourced by the other scripts. Installs whatever is missing, and says so first.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "crew: $*" >&2; exit 1; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
  echo "Installing with the system's package manager: $*" >&2
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
  elif command -v dnf >/dev/null; then as_root dnf install -y "$@"
  elif command -v pacman >/dev/null; then as_root pacman -S --needed --noconfirm "$@"
  elif command -v zypper >/dev/null; then as_root zypper --non-interactive install "$@"
  elif command -v brew >/dev/null; then brew install "$@"
  else fail "no known package manager. Install these yourself: $*"
  fi
}

# Each argument is PROGRAM or PROGRAM:PACKAGE.
need_programs() {
  local missing=""
  for wanted in "$@"; do
    PATH="$PATH:/usr/sbin:/sbin" command -v "${wanted%%:*}" >/dev/null || missing="$missing ${wanted##*:}"
  done
  # shellcheck disable=SC2086
  [ -z "$missing" ] || install_packages $missing
}

need_sandbox() {
  [ "$(uname)" != Linux ] || need_programs bwrap:bubblewrap fusermount3:fuse3
}

make_venv() {
  for python in python3 python3.13 python3.12 python3.11 ""; do
    [ -n "$python" ] || fail "Python 3.11 or later is needed. Install it, then run this again."
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -c 'import ensurepip' 2>/dev/null || install_packages "$python-venv"
  "$python" -m venv --clear .venv
}

# Installs the arguments into .venv, unless it already has them at today's pins.
need_python() {
  [ -x .venv/bin/pip ] || make_venv
  local stamp
  stamp=".venv/installed-$({ echo "$PWD $*"; cat pyproject.toml scripts/constraints.txt; } | cksum | cut -d' ' -f1)"
  [ ! -e "$stamp" ] || return 0
  echo "Installing into .venv: $*" >&2
  .venv/bin/pip install -q --disable-pip-version-check -c scripts/constraints.txt "$@"
  touch "$stamp"
}

# Installs NAME@VERSION from npm into .tools. A package whose program is an optional dependency names a folder of its
# own as the second argument, since npm would take that dependency away at the next install beside it.
need_node_package() {
  need_programs npm
  node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' || fail "Node.js 20 or later is needed."
  local folder=${2:-.tools} optional=--omit=optional
  [ $# = 1 ] || optional=--include=optional
  grep -qs "\"version\": \"${1##*@}\"" "$folder/node_modules/${1%@*}/package.json" && return
  echo "Installing into $folder: $1" >&2
  npm install --silent --prefix "$folder" --ignore-scripts "$optional" --no-package-lock --save-exact "$1"
}

# Reftable takes git 2.45. Where the system's is older, conda-forge's goes into .tools.
need_recent_git() {
  [ ! -x .tools/git/bin/git ] || return 0
  [[ "$(git init -h 2>&1)" != *ref-format* ]] || return 0
  command -v micromamba >/dev/null || fail "the tests need git 2.45 or later. Install that, or micromamba."
  echo "Installing into .tools: git, from conda-forge" >&2
  micromamba create -q -y -p "$PWD/.tools/git" --override-channels -c conda-forge 'git>=2.45'
}

# Runs a command with loopback as its only network. `isolated --as UID ...` runs it as an ordinary user.
isolated() {
  [ "$(id -u)" = 0 ] || echo "Using sudo to make a loopback-only network namespace." >&2
  as_root env TOOL_PATH="$(dirname "$(command -v node || echo /usr/bin/node)")" \
    .venv/bin/python -B tests/support/isolate.py "$@"
}
