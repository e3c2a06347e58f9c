"""Fetches a node's programs and builds its images, before the network is taken away.

No registry is needed: buildah runs our Dockerfile on a base image unpacked from Debian's packages.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from kubeplace.sandbox.programs import cache_folder, find_programs, installed, kubernetes_version

CACHE = cache_folder() / "node"
IMAGES = CACHE / "images"
CHECKOUT = Path(__file__).parents[2]
# Its containerd has NRI and CDI on by default.
RUNTIME_SUITE = "forky"
# Its Python is the Dockerfile's.
BASE_SUITE = "trixie"


def conda_programs():
    return installed(
        [f"kubernetes-node {kubernetes_version()}.*", "runc", "cni-plugins", "buildah", "socat"], print
    )


def debian(suite, *packages, dependencies=False):
    """A folder with these packages unpacked, from the mirror that this machine uses."""
    target = CACHE / "-".join((suite, *packages))
    if target.exists():
        return target
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = subprocess.check_output(query, text=True).split()
    mirror = next((uri for uri in mirrors if uri.endswith("/debian/")), None)
    assert mirror, "make node-test takes containerd from a Debian mirror, and apt knows none"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work = Path(scratch)
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} {suite} main\n")
        for folder in ("lists/partial", "archives/partial", "root/usr/bin", "root/usr/lib", "root/usr/lib64"):
            (work / folder).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (work / "root" / name).symlink_to(f"usr/{name}")
        settings = {
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": work / "lists",
            "Dir::State::Status": os.devnull,
            "Dir::Cache": work,
            "APT::Sandbox::User": "root",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        fetch = ["install", "--download-only", "--no-install-recommends"] if dependencies else ["download"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, *fetch, *packages], check=True, cwd=work / "archives")
        for package in (work / "archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, work / "root"], check=True)
        return (work / "root").rename(target)


def containerd():
    return debian(RUNTIME_SUITE, "containerd") / "usr" / "bin"


def buildah(*arguments):
    storage = f"--root={CACHE}/storage", f"--runroot={CACHE}/run", "--storage-driver=vfs"
    policy = CACHE / "policy.json"
    policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    verb, *rest = arguments
    options = [] if verb == "rmi" else [f"--signature-policy={policy}", "--quiet"]
    # It wants to find this helper, although a chroot build sets up no network.
    config, helper = CACHE / "containers.conf", debian(BASE_SUITE, "netavark") / "usr/lib/podman"
    config.write_text(f'[engine]\nhelper_binaries_dir = ["{helper}"]\n')
    command = [conda_programs() / "buildah", *storage, verb, *options, *rest]
    subprocess.run(command, check=True, env=os.environ | {"CONTAINERS_CONF": str(config)})


def build(name, context, *options, recipe=None):
    if recipe:
        (CACHE / "Dockerfile").write_text(recipe)
        options = (*options, f"--file={CACHE / 'Dockerfile'}")
    # Its own defaults are above what some machines allow.
    options += ("--ulimit=nproc=4096:4096", "--ulimit=nofile=4096:4096")
    buildah("build", "--isolation=chroot", "--pull=never", f"--tag=localhost/{name}:test", *options, context)
    buildah("push", f"localhost/{name}:test", f"oci-archive:{IMAGES}/{name}.tar:localhost/{name}:test")


def sources_digest():
    listed = ["git", "ls-files", "-co", "--exclude-standard", "core", "extender", "operator", "cli"]
    names = [
        *subprocess.check_output(listed, text=True, cwd=CHECKOUT).split(),
        "Dockerfile",
        "constraints.txt",
    ]
    files = [CHECKOUT / name for name in names]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.exists())).hexdigest()


def main():
    IMAGES.mkdir(parents=True, exist_ok=True)
    containerd()
    scheduler = find_programs(print) / "kube-scheduler"
    if not (IMAGES / "busybox.tar").exists():
        python = debian(
            BASE_SUITE, "python3-venv", "python-is-python3", "dash", "libstdc++6", dependencies=True
        )
        build("python", python, recipe="FROM scratch\nCOPY . /\nENV PATH=/usr/bin\nWORKDIR /tmp\nWORKDIR /\n")
        (IMAGES / "python.tar").unlink()
        busybox = 'FROM scratch\nCOPY . /\nRUN ["/bin/busybox", "--install", "/bin"]\nCMD ["sleep", "inf"]\n'
        build("busybox", debian(BASE_SUITE, "busybox-static"), recipe=busybox)
    built, digest = CACHE / "built", f"{sources_digest()} {scheduler}"
    if built.exists() and built.read_text() == digest:
        return
    with tempfile.TemporaryDirectory() as context:
        shutil.copy(scheduler, context)
        build("kube-scheduler", context, recipe="FROM localhost/python:test\nCOPY kube-scheduler /usr/bin/\n")
    trust = "--volume=/etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro"
    build("kubeplace", CHECKOUT, "--build-arg=PYTHON_IMAGE=localhost/python:test", trust)
    buildah("rmi", "--prune")
    built.write_text(digest)


if __name__ == "__main__":
    main()
