#!/usr/bin/env bash
# Type-checks the program and its unit tests for Windows and macOS. Nothing is linked or run.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
install_cross_rust

# The C libraries need each system's own headers, and a type check needs none of their code.
stub=$tools/cross/no-cc
cat >"$stub" <<'STUB'
#!/bin/sh
for word; do
  case $previous:$word in -o:*) : >"$word" ;; *:-Fo* | *:-out:*) : >"$(echo "$word" | sed 's/^-Fo//; s/^-out://')" ;; cq*:*) : >"$word" ;; esac
  previous=$word
done
STUB
chmod +x "$stub"

PATH=$tools/cross/bin:$PATH RUSTFLAGS="-D warnings" TARGET_CC=$stub TARGET_CXX=$stub TARGET_AR=$stub \
  cargo check --locked --target-dir "${CARGO_TARGET_DIR:-target}/cross" --lib --bins --profile test \
  --target x86_64-pc-windows-msvc --target aarch64-apple-darwin "$@"
