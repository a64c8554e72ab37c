"""`python -m rocmbuild`."""

import sys
from pathlib import Path

from rocmbuild.cli import main

# `-m` puts the current folder on the path. The `rocmbuild` command does not, and nothing in it may shadow a module.
if sys.path[0] in ("", str(Path.cwd())):
    del sys.path[0]

sys.exit(main())
