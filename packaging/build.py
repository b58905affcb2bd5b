#!/usr/bin/env python3
"""Builds the wheel for one system, and from it the npm packages and an archive of the binary.

It needs Rust, Python 3.11, and the programs in requirements.txt beside it.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAME = "crawlgate-proxy"
CRATE = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))["package"]

# Node's names for the words in a wheel's platform tag.
SYSTEMS = {"manylinux": "linux", "macosx": "darwin", "win": "win32"}
PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}


@dataclass
class Binary:
    """The program for one system."""

    system: str
    processor: str
    file_name: str
    content: bytes

    @property
    def platform(self) -> str:
        return f"{self.system}-{self.processor}"


def build_wheel(target: str | None, profile: str, out: Path) -> None:
    maturin = shutil.which("maturin")
    if not maturin:
        sys.exit("maturin is not on PATH; run: pip install -r packaging/requirements.txt")
    command = [maturin, "build", "--profile", profile, "--strip", "--out", str(out)]
    if target:
        command += ["--target", target]
    if "linux" in (target or sys.platform):
        # Zig links against glibc 2.17, whichever this machine has.
        command += ["--zig", "--compatibility", "manylinux2014"]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit("the wheel was not built; see maturin's message above")


def binary_in(wheel: Path) -> Binary:
    tag = wheel.stem.split("-")[-1]
    system = next((name for word, name in SYSTEMS.items() if tag.startswith(word)), None)
    processor = next((name for word, name in PROCESSORS.items() if tag.endswith(word)), None)
    if not (system and processor):
        sys.exit(f"{wheel} is for a system that has no npm package; move it away")
    with zipfile.ZipFile(wheel) as files:
        (path,) = (name for name in files.namelist() if ".data/scripts/" in name)
        return Binary(system, processor, path.rsplit("/", 1)[1], files.read(path))


def write_archive(path: Path, folder: str, files: dict[str, bytes], program: str) -> None:
    """Writes the files and the licence to a .tar.gz, in which only `program` is executable."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in {**files, "LICENSE": (ROOT / "LICENSE").read_bytes()}.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(content), 0o755 if name == program else 0o644
            entry.mtime = int((ROOT / "Cargo.toml").stat().st_mtime)
            archive.addfile(entry, io.BytesIO(content))
    print(path)


def write_npm_package(
    out: Path, name: str, fields: dict[str, object], program: str, content: bytes
) -> None:
    manifest = {key: CRATE[key] for key in ["version", "description", "license", "keywords"]}
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        # npm takes a workflow's package only if it names that workflow's repository.
        manifest["repository"] = {"type": "git", "url": f"git+https://github.com/{repository}.git"}
    files = {
        "package.json": json.dumps({"name": name, **manifest, **fields}, indent=2).encode(),
        "README.md": (ROOT / "README.md").read_bytes(),
        program: content,
    }
    write_archive(out / f"{name}-{CRATE['version']}.tgz", "package", files, program)


def repack(out: Path) -> None:
    """Makes the other packages of every wheel of this version in the folder."""
    version = CRATE["version"]
    binaries = [binary_in(wheel) for wheel in sorted(out.glob(f"*-{version}-*.whl"))]
    if not binaries:
        sys.exit(f"{out} has no wheel of version {version}; leave --repack out to build one")
    for binary in binaries:
        program, content = binary.file_name, binary.content
        folder = f"crawlgate-{version}-{binary.platform}"
        write_archive(out / f"{folder}.tar.gz", folder, {program: content}, program)
        # Without preferUnplugged, Yarn leaves the binary in a zip file, where it cannot run.
        fits = {"os": [binary.system], "cpu": [binary.processor], "preferUnplugged": True}
        if binary.system == "linux":
            fits["libc"] = ["glibc"]
        write_npm_package(out, f"{NAME}-{binary.platform}", fits, program, content)
    launcher = ROOT / "packaging" / "launcher.cjs"
    fields: dict[str, object] = {
        "bin": {"crawlgate": launcher.name},
        "engines": {"node": ">=20"},
        # Only those that were built, so that npm never seeks another name in a registry.
        "optionalDependencies": {f"{NAME}-{binary.platform}": version for binary in binaries},
    }
    write_npm_package(out, NAME, fields, launcher.name, launcher.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="Rust's name for the system, if it is not this one")
    parser.add_argument("--profile", default="release", help="Cargo's profile (default: release)")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist/")
    parser.add_argument("--repack", action="store_true", help="use the wheels that --out has")
    options = parser.parse_args()
    out = options.out.resolve()
    if not options.repack:
        build_wheel(options.target, options.profile, out)
    repack(out)


if __name__ == "__main__":
    main()
