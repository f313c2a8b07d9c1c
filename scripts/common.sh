# What the scripts in this folder share. It is sourced, and prints to stderr only.
set -euo pipefail
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

# Installs those of the named packages that are missing.
install_packages() {
  if ! command -v apt-get > /dev/null; then
    echo "This is not Debian or Ubuntu, so these must be installed already: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2> /dev/null) == *" ok installed"* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  # One unreachable source fails the update, and need not stop the installation.
  "${apt[@]}" update < /dev/null >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" < /dev/null >&2 || {
    echo "Could not install the packages. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  }
}

# Installs what the build needs, and configures build/ unless that has been done.
configure() {
  install_packages $(< "$root/scripts/packages.txt")
  [[ -f $root/build/build.ninja || -f $root/build/Makefile ]] && return
  local options=(-G Ninja)
  if command -v ccache > /dev/null; then
    options+=(-DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=ccache)
  fi
  cmake -S "$root" -B "$root/build" "${options[@]}" --log-level=WARNING < /dev/null >&2
}

# Builds the named targets, or all of them.
build() {
  configure
  cmake --build "$root/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    ${1:+--target "$@"} < /dev/null >&2
}

# Sets $venv to .venv, made with the pinned Python packages, unless TREADLE_VENV names an
# environment that has them.
make_venv() {
  install_packages python3-venv
  venv=${TREADLE_VENV:-$root/.venv}
  local pins=$root/python/requirements-test.txt
  if [[ -z ${TREADLE_VENV:-} ]] && ! cmp -s "$pins" "$venv/installed.txt"; then
    python3 -m venv "$venv"
    # uv fetches and unpacks PyTorch's gigabytes several times as fast as pip.
    "$venv/bin/pip" install --quiet --disable-pip-version-check uv
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --requirement "$pins"
    cp "$pins" "$venv/installed.txt"
  fi
}
