"""GPU targets: their facts, and how people write them."""

from rocmbuild.targets.facts import GENERICS, PROCESSORS, Platform, Processor, Target, described, processor_of_version
from rocmbuild.targets.spelling import Item, merged, parse_targets, read_items
from rocmbuild.targets.support import Support

__all__ = [
    "GENERICS",
    "PROCESSORS",
    "Item",
    "Platform",
    "Processor",
    "Support",
    "Target",
    "described",
    "merged",
    "parse_targets",
    "processor_of_version",
    "read_items",
]
