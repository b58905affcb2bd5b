#!/bin/sh
# Prints each page as Chromium has loaded it. Only the first flag has to do with crawlgate.
set -eu
sandbox=
[ "$(id -u)" != 0 ] || sandbox=--no-sandbox
for url; do
  chromium --ignore-certificate-errors-spki-list="$CRAWLGATE_CA_SPKI" --user-data-dir=profile \
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync $sandbox --dump-dom "$url" 2>/dev/null
done
