"""Whether a folder is on a network file system, where other machines may use it too."""

import re
import sys
from functools import cache
from pathlib import Path

_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|afs|afpfs|webdav|ceph|lustre|gpfs|beegfs|panfs|wekafs|gfs2|ocfs2"
    r"|fuse\.(?:sshfs|glusterfs|ceph\S*)"
)


def _mounts() -> list[tuple[str, str]]:
    """Each mount point and its type, a later one hiding an earlier."""
    if sys.platform == "linux":
        table = Path("/proc/self/mounts").read_text(errors="surrogateescape")
        rows = (line.split(" ") for line in table.splitlines())
        return [(row[1].replace(r"\040", " "), row[2]) for row in rows]
    import subprocess

    table = subprocess.run(["/sbin/mount"], capture_output=True, text=True, check=False).stdout
    return re.findall(r" on (.+) \((\w+)", table)


@cache
def is_on_network(folder: Path) -> bool:
    folder = folder.resolve()
    if sys.platform == "win32":
        # Resolving turns a mapped drive into the share's own name.
        return folder.drive.startswith("\\\\")
    try:
        kinds = dict(_mounts())
    except OSError:
        return False
    nearest = next((kinds[str(p)] for p in (folder, *folder.parents) if str(p) in kinds), "")
    return bool(_NETWORK.fullmatch(nearest))
