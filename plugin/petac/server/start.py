"""MONAI Label's own command, without the optional libraries that MONAI loads wherever it finds them.

The server uses none of them, and they take a quarter of a gigabyte. Training runs in a process of its own.
"""

import sys

from petac.allocator import share_one_heap

_UNUSED = ("cv2", "matplotlib", "mlflow", "pandas", "sklearn", "torchvision", "triton")

if __name__ == "__main__":
    share_one_heap()
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]  # None makes an import fail
    from monailabel.main import Main

    Main().run()
