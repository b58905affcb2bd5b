# A tag vVERSION builds, tests and publishes a release. Started by hand, it only builds and tests.
# docs/install.md says what must be set up first.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, tests: "" }
          - { runner: ubuntu-24.04-arm, tests: "" }
          # The tests over sockets need Linux's loopback range, signals and /proc.
          - { runner: macos-15, tests: --lib }
          - { runner: macos-15-intel, tests: --lib }
          - { runner: windows-2025, tests: --lib }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Use OpenSSL 3, which makes the test site's certificate
        if: runner.os == 'macOS'
        run: brew install openssl@3 && echo "$(brew --prefix openssl@3)/bin" >>"$GITHUB_PATH"
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: grep -Fqx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: cargo test --locked ${{ matrix.tests }}
      - name: Build the packages
        run: |
          python -m pip install -r packaging/requirements.txt
          python packaging/build.py
      - name: Do the main job with the wheel
        run: |
          python -m pip install --no-index dist/*.whl
          python packaging/main_job.py crawlgate
      - name: Do the main job with the npm package
        run: |
          npm install --offline --prefix "$RUNNER_TEMP/job" ./dist/*.tgz
          python packaging/main_job.py node "$RUNNER_TEMP/job/node_modules/crawlgate-proxy/launcher.cjs"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error

  image:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, processor: amd64 }
          - { runner: ubuntu-24.04-arm, processor: arm64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      PROCESSOR: ${{ matrix.processor }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build -f deploy/Dockerfile -t "crawlgate:$PROCESSOR" .
      - name: Start it, and wait until it is healthy
        run: |
          docker run -d --name proxy -v "$PWD/deploy/config:/etc/crawlgate:ro" "crawlgate:$PROCESSOR"
          timeout 60 sh -c 'until docker exec proxy /usr/local/bin/crawlgate health; do sleep 1; done'
      - run: docker save -o "image-$PROCESSOR.tar" "crawlgate:$PROCESSOR"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.processor }}
          path: image-*.tar

  packages:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: wheel-*
          path: dist
          merge-multiple: true
      - name: Make the archives and the npm packages of all systems
        run: python3 packaging/build.py --repack
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist

  publish-binaries:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- * >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*

  publish-wheels:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: wheel-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1

  publish-npm:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          name: packages
      - name: Publish the binaries' packages, and then the one that names them
        run: |
          for package in ./crawlgate-proxy-{darwin,linux,win32}-*.tgz ./crawlgate-proxy-[0-9]*.tgz; do
            name=$(tar -xzOf "$package" package/package.json | jq -r '.name + "@" + .version')
            # One may be there already, from a first release by hand or a run that broke off.
            npm view "$name" version || npm publish "$package"
          done

  publish-image:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: image-*
          merge-multiple: true
      - env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          version=$image:${GITHUB_REF_NAME#v}
          docker login "${image%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for processor in amd64 arm64; do
            docker load -i "image-$processor.tar"
            docker tag "crawlgate:$processor" "$version-$processor"
            docker push "$version-$processor"
          done
          docker buildx imagetools create -t "$version" -t "$image:latest" "$version"-{amd64,arm64}
