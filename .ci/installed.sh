#!/usr/bin/env bash
# Installs crawlgate in each way, outside the checkout, and does the main job with it and no config.
# It takes the programs that .ci/run has installed.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
source .ci/tools.sh
install_packaging_tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Only compiled dependencies are shared with the checkout.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target}"
# Optimised builds would take too long here.
PATH=$tools/packaging/bin:$PATH python packaging/build.py --profile quick --out "$scratch/dist"
rm -f "$CARGO_TARGET_DIR"/package/crawlgate-*.crate
cargo package --locked --no-verify --allow-dirty
# A repository of the files as they are, since a checkout may be shallow or have changes.
git init -q --bare "$scratch/repository"
in_repository() { git --git-dir "$scratch/repository" --work-tree . -c user.name=test -c user.email=test@site.test "$@"; }
in_repository add -A && in_repository commit -qm "All files"
cd "$scratch"
tar -xzf "$CARGO_TARGET_DIR"/package/crawlgate-*.crate
cargo install --locked --debug --root crate --path crawlgate-*/
cargo install --locked --debug --root git --git "file://$scratch/repository" crawlgate

# A user's machine, which has this Node and no Rust.
node=$tools/conda/bin
mkdir home system
ln -s /usr/bin/{dirname,env,openssl,sh} "$tools/conda/bin/python3.13" system
as_user() { env -i PATH="$node:$scratch/system" HOME="$scratch/home" "$@"; }
main_job() { echo "== $*" && as_user python3.13 "$checkout/packaging/main_job.py" "$@"; }

as_user python3.13 -m venv venv
began=${EPOCHREALTIME//[.,]/}
as_user venv/bin/pip install --no-index dist/*.whl
took=$(((${EPOCHREALTIME//[.,]/} - began) / 1000))
echo "The wheel took $took ms to install."
((took < 10000))
glibc=$(objdump -T venv/bin/crawlgate | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
echo "It needs $glibc."
[[ $(printf '%s\n' "$glibc" GLIBC_2.17 | sort -V | tail -1) == GLIBC_2.17 ]]
main_job "$scratch/venv/bin/crawlgate"

mkdir job
(cd job && as_user npm install --offline ../dist/*.tgz)
main_job "$scratch/job/node_modules/.bin/crawlgate"
# This Node cannot give its process over, so the launcher stays between.
node=$tools/node20/bin main_job "$scratch/job/node_modules/.bin/crawlgate"

main_job "$scratch/crate/bin/crawlgate"
main_job "$scratch/git/bin/crawlgate"

crawlgate=$scratch/venv/bin/crawlgate
as_user "$crawlgate" validate --config "$checkout/deploy/config/crawlgate.toml"
sed "s|/usr/local/bin/crawlgate|$crawlgate|" "$checkout/deploy/crawlgate.service" >crawlgate.service
complaints=$(systemd-analyze verify ./crawlgate.service 2>&1)
[[ $complaints != *crawlgate* ]] || { echo "$complaints" && exit 1; }
