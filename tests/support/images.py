"""Small images, written as the tools that make them would."""

import gzip
import hashlib
import io
import json
import platform
import tarfile

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image."


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def tar(members):
    """A member is a name with bytes, None for a directory, or TarInfo attributes."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, what in members.items():
            info = tarfile.TarInfo(name)
            attributes = {"type": tarfile.DIRTYPE} if what is None else what
            attributes = {"data": what} if isinstance(what, bytes) else dict(attributes)
            data = attributes.pop("data", b"")
            for key, value in {"size": len(data), **attributes}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": str(target)}


def configuration(layers, architecture=ARCHITECTURE):
    root = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    settings = {"Env": ["PATH=/bin", "FROM_IMAGE=yes", "HOME=/root"]}
    whole = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": root}
    return json.dumps(whole).encode()


def saved(names, *layers, **options):
    """The members of what `docker save` writes."""
    layers = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
    config = configuration(layers, **options)
    paths = {f"{n}/layer.tar": layer for n, layer in enumerate(layers)}
    entry = {"Config": f"{digest(config)[7:]}.json", "RepoTags": names, "Layers": list(paths)}
    return {**paths, entry["Config"]: config, "manifest.json": json.dumps([entry]).encode()}


def layout(name, *layers):
    """The members of an OCI layout, with an index of two platforms."""
    members = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, data, **more):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        members[f"blobs/sha256/{digest(data)[7:]}"] = data
        return {"mediaType": OCI + kind, "digest": digest(data), "size": len(data), **more}

    def manifest(architecture, tars):
        whole = {
            "schemaVersion": 2,
            "mediaType": OCI + "manifest.v1+json",
            "config": blob("config.v1+json", configuration(tars, architecture)),
            "layers": [blob("layer.v1.tar+gzip", gzip.compress(each, mtime=0)) for each in tars],
        }
        return blob(
            "manifest.v1+json", whole, platform={"os": "linux", "architecture": architecture}
        )

    both = [manifest("s390x", [tar({"wrong": b""})]), manifest(ARCHITECTURE, [*map(tar, layers)])]
    index = {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": both}
    notes = {"org.opencontainers.image.ref.name": name} if name else {}
    top = {"schemaVersion": 2, "manifests": [blob("index.v1+json", index, annotations=notes)]}
    return {**members, "index.json": json.dumps(top).encode()}


def write_folder(folder, members):
    for name, data in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def image(host, *words, status=0, **options):
    done = host.run("image", *map(str, words), **options)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def import_archive(host, members, *flags, **options):
    (path := host.home / "image.tar").write_bytes(tar(members))
    return image(host, "import", path, *flags, **options)
