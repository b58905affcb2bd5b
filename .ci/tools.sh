# shellcheck shell=bash
# Installs programs for the tests, on Debian or Ubuntu. What is there already is left alone.

tools="${XDG_CACHE_HOME:-$HOME/.cache}/crawlgate-ci"

install_packages() {
  local missing=() as_root=()
  for package in "$@"; do
    dpkg -s "$package" 2>/dev/null | grep -q '^Status: install ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
}

# Debian has no Node 24, Python 3.13 or PowerShell.
install_from_conda() {
  local name=$1
  shift
  [[ -f $tools/$name/installed && $(<"$tools/$name/installed") == "$*" ]] && return 0
  command -v micromamba >/dev/null || { echo "install micromamba, which fetches: $*" >&2 && exit 1; }
  rm -rf "${tools:?}/$name"
  micromamba create -qy -p "$tools/$name" -c conda-forge "$@"
  echo "$*" >"$tools/$name/installed"
}

install_node_24_and_friends() {
  install_from_conda conda nodejs=24 python=3.13 go-nocgo powershell
}

# A Rust that has, or can build, the standard library of other systems. Those of conda-forge fit only its own compiler.
install_cross_rust() {
  install_from_conda cross rust=1.96.0 rust-src=1.96.0 rust-std-aarch64-apple-darwin=1.96.0 rust-std-x86_64-pc-windows-msvc=1.96.0
}

install_packaging_tools() {
  [[ -x $tools/packaging/bin/pip ]] || python3 -m venv "$tools/packaging"
  "$tools/packaging/bin/pip" install -q -r packaging/requirements.txt
}
