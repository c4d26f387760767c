"""Every call that differs by operating system or by Python build. Private.

Whatever needs Linux imports this package first, so that its first use elsewhere ends here.
"""

import sys

if not sys.platform.startswith("linux"):
    _name = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
    raise NotImplementedError(
        f"xrl needs Linux, and this is {_name}: run it on a Linux host, in a container, or in WSL2."
    )
