"""Where tests keep their files. A killed process loses nothing that it wrote, so waiting for a disk shows nothing."""

import os
import shutil

_SHARED_MEMORY = "/dev/shm"


def folder_in_memory():
    """None if the system has no such folder that is roomy and may hold programs."""
    roomy = os.path.isdir(_SHARED_MEMORY) and shutil.disk_usage(_SHARED_MEMORY).free > 2**31
    return _SHARED_MEMORY if roomy and not os.statvfs(_SHARED_MEMORY).f_flag & os.ST_NOEXEC else None
