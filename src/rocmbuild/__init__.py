"""A PEP 517 build backend for HIP extensions.

The public face is `rocmbuild.backend`, the `rocmbuild` command and the `[tool.rocmbuild]` table.
Every other module is private.
"""

__version__ = "0.1.0"
