# Sourced by the other scripts. Installs whatever is missing, and says so first.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "crew: $*" >&2; exit 1; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Without asking for a password. After `sudo -v` this holds for a while.
can_be_root() {
  [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null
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
  if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    make_venv_with_debians_pip "$python" && return
    install_packages "$python-venv"
  fi
  "$python" -m venv --clear .venv
}

# Debian and Ubuntu leave pip out of Python. Fetching its package, unlike installing it, needs no root.
make_venv_with_debians_pip() {
  command -v apt-get >/dev/null && "$1" -m venv --clear --without-pip .venv || return 1
  (cd .venv && apt-get download -qq python3-pip-whl && dpkg -x python3-pip-whl_*.deb pip-deb) 2>/dev/null || return 1
  local wheel=(.venv/pip-deb/usr/share/python-wheels/pip-*.whl)
  .venv/bin/python "${wheel[0]}/pip" install -q --no-index "${wheel[0]}"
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

need_gh() {
  [ ! -x .tools/gh/bin/gh ] || return 0
  if command -v micromamba >/dev/null; then
    echo "Installing into .tools: gh, from conda-forge" >&2
    micromamba create -q -y -p "$PWD/.tools/gh" --override-channels -c conda-forge gh
  else
    command -v gh >/dev/null || fail "the tests need gh, GitHub's command. Install that, or micromamba."
  fi
}

# In CI a tool that can't be had fails the run. Elsewhere, the tests that need it are named and left out.
try() {
  if [ -n "${CREW_TEST_ALL:-}" ]; then "$@"; else ("$@") || echo "Going on without: $*" >&2; fi
}

may_install() {
  can_be_root || [ "$(uname)" != Linux ] || [ -n "${CREW_TEST_ALL:-}" ]
}

try_test_tools() {
  need_programs git
  need_python -e '.[test]'
  if may_install; then
    try need_sandbox
    try need_programs ssh-keygen:openssh-client tmux curl cc:gcc
    [ "$(uname)" != Linux ] || try need_programs ip:iproute2 socat
  fi
  .venv/bin/python -m compileall -q confine tui
}

try_tools_of_long_tests() {
  if may_install; then
    try need_programs git-lfs git-crypt npm
    [ "$(uname)" != Linux ] || try need_programs strace tcsh sshd:openssh-server
  fi
  try need_recent_git
  try need_gh
  if command -v npm >/dev/null; then
    try need_node_package @google/gemini-cli@0.72.0
    try need_node_package @openai/codex@0.177.3 .tools/codex
    local platform
    platform=$(node -p 'process.platform + "-" + process.arch')
    try need_node_package "opencode-$platform@1.19.5" .tools/opencode
    try need_node_package @github/copilot@1.0.102 .tools/copilot
  fi
}

# One process more than there are cores, since many tests spend their time waiting.
pytest=(
  env CREW_TEST_ALL="${CREW_TEST_ALL:-}" .venv/bin/python -B -m pytest -q -p no:cacheprovider
  -n "$(($(nproc 2>/dev/null || sysctl -n hw.ncpu) + 1))" --dist worksteal
)

# Runs a command cut off from the network. Its options are those of tests/support/isolate.py.
isolated() {
  local run=command
  ! can_be_root || run=as_root
  $run env TOOL_PATH="$(dirname "$(command -v node || echo /usr/bin/node)")" \
    .venv/bin/python -B -m tests.support.isolate "$@"
}
