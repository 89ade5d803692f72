"""Builds the tests' images from this machine's installed packages, so with no download.

Usage: image.py FOLDER PACKAGE...

FOLDER/test, FOLDER/bare and FOLDER/pause each get the members of a "docker save" archive, and
its files in "root".
They are kept until this program, its arguments or the installed packages change.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PRELOAD = Path(__file__).with_name("old_gvisor.c")
ENVIRONMENT = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Dependencies that serve only installation, a desktop, Git's commands in Perl, or editing fonts.
UNWANTED_PACKAGES = re.compile(
    r"adduser|debconf|init-system-helpers|ucf|usrmerge|perl|liberror-perl|git-man"
    r"|libgtk-3-0.*|xdg-.*|x11-utils|libgl1-mesa-dri|mesa-.*|libllvm.*"
    r"|libboost.*|python3-(sympy|scipy|pythran|lxml)|unicode-data|lib(t|l|hwa)san.*"
)
UNWANTED_FILES = re.compile(
    r"/usr/(local|include/node|lib/node_modules/npm/(docs|man))/"
    r"|/usr/share/(doc|doc-base|man|info|locale|lintian|bash-completion|icons|ri)/"
    r"|/usr/lib/chromium/libVk|/usr/lib/python3/.*/tests/|/usr/.*(/lto1|lto-dump)|/(dev|proc|run|sys)/"
)
SETTINGS = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "usr/lib/ssl/openssl.cnf": "[req]\ndistinguished_name = name\n[name]\n",
}


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})


def query(fields: str, *packages: str) -> list[str]:
    return output("dpkg-query", "--show", f"--showformat={fields}\n", *packages).splitlines()


def names(relations: str) -> list[str]:
    """The packages in a field such as "a (>= 1) | b:any, c"."""
    return re.findall(r"(?:^|[,|])\s*([^\s:,|(]+)", relations)


def with_dependencies(wanted: list[str], architecture: str) -> list[str]:
    needs: dict[str, str] = {}
    providers: dict[str, str] = {}
    fields = "${db:Status-Status};${Architecture};${binary:Package};${Provides};"
    for line in query(fields + "${Pre-Depends},${Depends}"):
        status, built_for, package, provides, depends = line.split(";")
        if status == "installed" and built_for in ("all", architecture):
            needs[package] = depends
            providers[package.partition(":")[0]] = package
            for name in names(provides):
                providers.setdefault(name, package)

    found: set[str] = set()
    pending = [providers[name] for name in wanted]
    while pending:
        package = pending.pop()
        if package in found or UNWANTED_PACKAGES.fullmatch(package.partition(":")[0]):
            continue
        found.add(package)
        for choices in needs[package].split(","):
            pending += [providers[name] for name in names(choices) if name in providers][:1]
    return sorted(found)


def edited_settings(packages: list[str]) -> set[str]:
    """Configuration files that differ from the package's, and so may be private."""
    edited = set()
    for line in filter(None, query("${Conffiles}", *packages)):
        name, digest = line.split()[:2]
        if os.path.isfile(name) and hashlib.md5(Path(name).read_bytes()).hexdigest() != digest:
            edited.add(name)
    return edited


def package_files(packages: list[str]) -> Iterator[tuple[Path, Path]]:
    """Yields where each file belongs, and where it is on this machine."""
    listing = output("dpkg-query", "--listfiles", *packages)
    edited = edited_settings(packages)
    for name, moved in re.findall(r"^(/.*)(?:\nlocally diverted to: (.*))?", listing, re.M):
        if name in edited or UNWANTED_FILES.match(name):
            continue
        path = Path(name)
        yield path, Path(moved or name)
        if path.suffix == ".py":
            compiled = path.parent / f"__pycache__/{path.stem}.{sys.implementation.cache_tag}.pyc"
            yield compiled, compiled
    # It updates itself, after which its package no longer lists its files.
    for path in Path("/usr/lib/node_modules/npm").rglob("*"):
        if path.name != "npmrc" and not UNWANTED_FILES.match(str(path)):
            yield path, path


def place(root: Path, path: Path, source: Path) -> None:
    # With the directory resolved, /bin/x lands in /usr/bin, and no link leads out of the root.
    target = root / path.parent.resolve().relative_to("/") / path.name
    if os.path.lexists(target) or not os.path.lexists(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir():
        target.mkdir()
    else:
        shutil.copy2(source, target)


def add_alternatives(root: Path) -> None:
    for record in Path("/var/lib/dpkg/alternatives").iterdir():
        # The mode, the main link, then the name and link of each follower.
        lines = record.read_text().partition("\n\n")[0].splitlines()
        for name, link in zip([record.name] + lines[2::2], lines[1::2]):
            choice = Path("/etc/alternatives", name)
            if choice.exists() and (root / choice.resolve().relative_to("/")).exists():
                place(root, choice, choice)
                place(root, Path(link), Path(link))


def add_package_database(root: Path, packages: list[str]) -> None:
    """Leaves out dependencies, because apt refuses to work while any is missing."""
    fields = ("Package", "Status", "Version", "Architecture", "Multi-Arch", "Provides")
    layout = (
        "".join(f"{name}: ${{{name}}}\n" for name in fields) + "Maintainer: -\nDescription: -\n"
    )
    lines = [line for line in query(layout, *packages) if not line.endswith(": ")]
    database = root / "var/lib/dpkg"
    (database / "status").write_text("\n".join(lines) + "\n")
    (database / "info/format").write_text("1\n")
    for package in packages:
        shutil.copy(f"/var/lib/dpkg/info/{package}.list", database / "info")


def add_certificates(root: Path) -> None:
    """This machine's own bundle may hold private authorities."""
    public = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    bundle = b"\n".join(path.read_bytes() for path in public)
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(bundle)


def add_caches(root: Path) -> None:
    output("chroot", str(root), "/sbin/ldconfig")
    if (root / "usr/bin/fc-cache").exists():
        # The font cache is valid only while directory times match, and tar drops fractional
        # seconds.
        for folder, _, _ in os.walk(root / "usr/share/fonts"):
            os.utime(folder, (1e9, 1e9))
        output("chroot", str(root), "/usr/bin/fc-cache", "--system-only")


def add_preload(root: Path) -> None:
    library = "usr/lib/old_gvisor.so"
    output("gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", str(root / library), str(PRELOAD))
    (root / "etc/ld.so.preload").write_text(f"/{library}\n")


def fill_test_image(root: Path, packages: list[str]) -> None:
    for path, source in package_files(packages):
        place(root, path, source)
    for link in Path("/").glob("lib*"):
        if link.is_symlink() and (root / os.readlink(link).lstrip("/")).exists():
            place(root, link, link)
    for name, text in SETTINGS.items():
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text)
    for name in ("tmp", "var/tmp"):
        (root / name).chmod(0o1777)
    add_alternatives(root)
    add_package_database(root, packages)
    add_certificates(root)
    add_caches(root)
    add_preload(root)


def pack(root: Path, architecture: str, **settings: list[str]) -> None:
    """Puts the archive's members beside the tree."""
    folder = root.parent
    layer = str(folder / "layer.tar")
    output("tar", "-cf", layer, "-b", "2048", "--numeric-owner", "-C", str(root), *os.listdir(root))
    digest = output("openssl", "sha256", "-r", layer).split()[0]
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": [ENVIRONMENT], **settings},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    tag = f"localhost/sandpit-{folder.name}:latest"
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [tag]}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(manifest))


def new_root(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "root").mkdir(parents=True)
    return folder / "root"


def build(folder: Path, packages: list[str], architecture: str) -> None:
    root = new_root(folder / "test")
    fill_test_image(root, packages)
    pack(root, architecture)

    root = new_root(folder / "bare")
    (root / "hello").write_text("hello\n")
    pack(root, architecture)

    # Kubernetes needs a program that holds a pod's namespaces open.
    root = new_root(folder / "pause")
    shutil.copy("/usr/bin/catatonit", root)
    pack(root, architecture, Entrypoint=["/catatonit", "-P"])
    (folder / "environment").write_text(ENVIRONMENT)


def main() -> None:
    folder = Path(sys.argv[1])
    architecture = output("dpkg", "--print-architecture").strip()
    packages = with_dependencies(sys.argv[2:], architecture)
    versions = query("${Package} ${Version}", "catatonit", *packages)
    sources = Path(__file__).read_bytes() + PRELOAD.read_bytes()
    inputs = "\n".join([hashlib.sha256(sources).hexdigest(), *versions])
    stamp = folder / "inputs"
    if not stamp.exists() or stamp.read_text() != inputs:
        stamp.unlink(missing_ok=True)
        build(folder, packages, architecture)
        stamp.write_text(inputs)


if __name__ == "__main__":
    main()
