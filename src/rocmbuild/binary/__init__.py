"""Reading compiled code: ELF libraries, offload bundles, AMD code objects and CUDA fat binaries.

Nothing here runs or loads what it reads, and any damage is reported as `Malformed`.
"""

from rocmbuild.binary.bounds import Malformed, map_file
from rocmbuild.binary.bundle import Bundle, read_bundle, read_bundles
from rocmbuild.binary.code_object import CodeObject, Kernel, read_code_object
from rocmbuild.binary.elf import Elf
from rocmbuild.binary.library import DeviceCode, Library, read_library

__all__ = [
    "Bundle",
    "CodeObject",
    "DeviceCode",
    "Elf",
    "Kernel",
    "Library",
    "Malformed",
    "map_file",
    "read_bundle",
    "read_bundles",
    "read_code_object",
    "read_library",
]
