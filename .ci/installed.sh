#!/usr/bin/env bash
# Installs the packaged crate outside the checkout, and does the main job with it and no config.
# With the argument git, it installs from this repository's URL instead.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
site=
trap '[[ -z $site ]] || kill "$site"; rm -rf "$scratch"' EXIT

# Only compiled dependencies are shared with the checkout.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target}"
if [[ ${1:-} == git ]]; then
  source=(--git "file://$checkout" crawlgate)
else
  rm -f "$CARGO_TARGET_DIR"/package/crawlgate-*.crate
  (cd "$checkout" && cargo package --locked --no-verify --allow-dirty)
  tar -xzf "$CARGO_TARGET_DIR"/package/crawlgate-*.crate -C "$scratch"
  source=(--path "$scratch"/crawlgate-*)
fi
cd "$scratch"
cargo install --locked --root installed "${source[@]}"
crawlgate=$scratch/installed/bin/crawlgate

mkdir -p site/private empty
printf 'User-agent: *\nDisallow: /private/\n' >site/robots.txt
python3 -u -m http.server 0 --bind 127.0.0.2 --directory site >site.log 2>&1 &
site=$!
for _ in {1..100}; do
  url=$(grep -om1 'http://127.0.0.2:[0-9]*' site.log) && break
  sleep 0.1
done

cd empty
alone() { env -i PATH="$PATH" HOME="$PWD" "$@"; }
alone "$crawlgate" --version
statuses=$(alone "$crawlgate" run -- curl -s -w '%{http_code} ' -o page -o page -o page "$url/" "$url/private/" "$url/")
gap=$(alone "$crawlgate" report --format json | python3 -c 'import json, sys; print(json.load(sys.stdin)["hosts"][0]["min_gap_ms"])')
echo "statuses: $statuses, smallest gap: $gap ms"
[[ $statuses == "200 403 200 " && $gap -ge 999 ]]
if grep private ../site.log; then exit 1; fi

alone "$crawlgate" validate --config "$checkout/deploy/config/crawlgate.toml"
sed "s|/usr/local/bin/crawlgate|$crawlgate|" "$checkout/deploy/crawlgate.service" >crawlgate.service
complaints=$(systemd-analyze verify ./crawlgate.service 2>&1)
[[ $complaints != *crawlgate* ]] || { echo "$complaints" && exit 1; }
