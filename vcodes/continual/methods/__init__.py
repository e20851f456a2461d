"""The shipped methods, a file each, and the way to a user's own."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from vcodes.errors import InputError

if TYPE_CHECKING:
    from vcodes.continual.method import Method

SHIPPED = {
    "cram": "cram:Cram",
    "stale": "stale:Stale",
    "drift-free": "drift_free:DriftFree",
    "frozen": "frozen:Frozen",
    "finetune": "finetune:Finetune",
    "joint": "joint:Joint",
    "joint-pixels": "joint:JointPixels",
    "rgb-unbounded": "rgb_unbounded:RgbUnbounded",
    "gdumb": "gdumb:GDumb",
    "smile": "smile:Smile",
    "vclimb": "vclimb:VClimb",
    "h264": "h264:H264",
    "remind": "remind:Remind",
    "exstream": "exstream:ExStream",
    "slda": "slda:Slda",
    "online": "online:Online",
    "icarl": "icarl:ICarl",
    "end-to-end": "end_to_end:EndToEnd",
    "unified": "unified:Unified",
    "bic": "bic:BiC",
    "offline": "offline:Offline",
}


def method_name(given: object) -> str:
    name = str(given).strip()
    name = name if ":" in name else name.lower().replace("_", "-")
    if name not in SHIPPED and ":" not in name:
        raise InputError(
            f"there is no method {name!r}, only {', '.join(SHIPPED)}, or your own as package:Class"
        )
    return name


def method_class(name: str) -> type["Method"]:
    from vcodes.continual.method import Method

    try:
        kind = resolve_name(f"{__name__}.{SHIPPED[name]}" if name in SHIPPED else name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the method {name} ({error}). Install its package, or add its folder "
            "to PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{name} is not a subclass of vcodes.Method")
    return kind
