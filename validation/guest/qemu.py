"""Runs a shell script under a real kernel in a throwaway QEMU guest, which needs no KVM.

The guest has no network. It sees this machine's files read-only, and can write to one folder.
"""

import lzma
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Each needs only those before it. A kernel that has one built in has no file for it.
MODULES = [
    *["virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci"],
    *["virtio_mmio", "fscache", "netfs", "9pnet", "9pnet_virtio", "9p"],
]
CGROUPS = {
    1: "mount -t tmpfs cgroups $C; mkdir $C/memory; mount -t cgroup -o memory memory $C/memory",
    2: "mount -t cgroup2 cgroups $C; echo +memory > $C/cgroup.subtree_control",
}
INIT = """#!/busybox sh
/busybox mkdir /bin /new; /busybox --install -s /bin
for pass in 1 2; do for module in {modules}; do insmod /$module.ko 2>/dev/null; done; done
share() {{ mkdir -p "$3"; mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,$1 $2 "$3"; }}
share ro,cache=loose root /new
mount -t proc proc /new/proc; mount -t sysfs sys /new/sys; mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm /new/dev/home /new/dev/pts; ln -s /proc/self/fd /new/dev/fd
mount -t tmpfs -o size=90% shm /new/dev/shm; mount -t tmpfs home /new/dev/home
mount -t devpts pts /new/dev/pts
{mounts}
share cache=mmap work /new{work}
C=/new/sys/fs/cgroup; {cgroups}
export HOME=/dev/home TMPDIR=/dev/home PATH=/usr/bin:/bin
chroot /new /bin/bash {work}/script.sh
sync; poweroff -f
"""


@dataclass(frozen=True)
class Machine:
    """`kernel` has an unpacked Debian kernel package, or just a `boot/vmlinuz-*`."""

    kernel: Path
    emulator: str
    options: list[str]
    console: str
    compiler: str
    # The guest's own files. If they are not this machine's, it sees `shared` beside them.
    root: Path = Path("/")
    shared: tuple[Path, ...] = ()
    page_bytes: int = 4096


def x86_64(kernel: Path) -> Machine:
    return Machine(kernel, "x86_64", ["-cpu", "max"], "ttyS0", "gcc")


def aarch64(
    kernel: Path, root: Path, shared: tuple[Path, ...], cpu: str, page_bytes: int
) -> Machine:
    options = ["-machine", "virt", "-cpu", cpu]
    return Machine(
        kernel, "aarch64", options, "ttyAMA0", "aarch64-linux-gnu-gcc", root, shared, page_bytes
    )


def write_initrd(machine: Machine, folder: Path, work: Path, cgroup_version: int) -> None:
    shutil.copy(machine.root / "bin/busybox", folder)
    for module in MODULES:
        for file in machine.kernel.rglob(f"{module}.ko*"):
            data = file.read_bytes()
            (folder / f"{module}.ko").write_bytes(
                lzma.decompress(data) if file.suffix == ".xz" else data
            )
    mounts = []
    if machine.root != Path("/"):
        for path in [*machine.shared, work, *map(Path, ["/dev", "/proc", "/sys", "/tmp"])]:
            (machine.root / path.relative_to("/")).mkdir(parents=True, exist_ok=True)
        mounts.append("mount -t tmpfs tmp /new/tmp")
    for index, path in enumerate(machine.shared):
        mounts.append(f"share ro,cache=loose shared{index} /new{shlex.quote(str(path))}")
    init = INIT.format(
        modules=" ".join(MODULES),
        mounts="\n".join(mounts),
        work=shlex.quote(str(work)),
        cgroups=CGROUPS[cgroup_version],
    )
    (folder / "init").write_text(init)
    (folder / "init").chmod(0o755)
    names = "\n".join(path.name for path in folder.iterdir()).encode()
    pack = ["busybox", "cpio", "-o", "-H", "newc"]
    archive = subprocess.run(pack, input=names, cwd=folder, capture_output=True, check=True)
    (folder / "initrd").write_bytes(archive.stdout)


def run(machine: Machine, work: Path, script: str, cgroup_version: int, memory_mib: int) -> None:
    """Runs `script` in the folder `work`, and leaves what it prints in `script.log`."""
    start = f"cd {shlex.quote(str(work))}; exec >script.log 2>&1"
    (work / "script.sh").write_text(f"{start}\n{script}\ntouch done\n")
    with tempfile.TemporaryDirectory() as name:
        write_initrd(machine, Path(name), work, cgroup_version)
        arguments = "panic=-1 mitigations=off no_timer_check cryptomgr.notests"
        # Until the kernel has random numbers, the first `malloc` sets `errno`.
        arguments += " random.trust_cpu=on random.trust_bootloader=on"
        options = {
            "-accel": "tcg",
            "-m": str(memory_mib),
            "-display": "none",
            "-serial": f"file:{work}/console.log",
            "-kernel": str(max(machine.kernel.glob("boot/vmlinuz-*"))),
            "-initrd": f"{name}/initrd",
            "-append": f"console={machine.console} {arguments}",
        }
        command = [f"qemu-system-{machine.emulator}", "-nodefaults", "-no-reboot", *machine.options]
        command += [word for option in options.items() for word in option]
        shared = {f"shared{index}": path for index, path in enumerate(machine.shared)}
        device = "virtio-9p-pci" if machine.emulator == "x86_64" else "virtio-9p-device"
        for tag, path in {"root": machine.root, **shared, "work": work}.items():
            access = "" if tag == "work" else ",readonly=on,multidevs=remap"
            command += ["-fsdev", f"local,id={tag},security_model=none,path={path}{access}"]
            command += ["-device", f"{device},fsdev={tag},mount_tag={tag}"]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=3600)
    if not (work / "done").exists():
        raise SystemExit(f"the guest did not finish; see the logs in {work}")
