"""Read a list of targets the way people write it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from rocmbuild.errors import BuildError, Findings, Problem
from rocmbuild.targets.facts import (
    CUDA_ARCHITECTURES,
    GENERICS,
    PROCESSORS,
    PRODUCTS,
    Target,
    described,
    family_members,
    features_of,
    processor_of_version,
)

NATIVE = ("native", "auto")
EXAMPLES = "gfx942, gfx1100, gfx110X, 'RX 7900 XTX' or sm_90"

_SEPARATORS = re.compile(r"""[;,|/\n\\\[\](){}'"`\u2018\u2019\u201c\u201d]|:(?=\s*gfx)|(?<=[0-9a])\+(?=gfx)""", re.I)
_DECORATIONS = re.compile(
    r"\((?:tm|r)\)|[\u2122\u00ae\ufeff]|--(?:offload-arch|amdgpu-target)=|amdgcn-amd-amdhsa--", re.I
)
_BRANDING = re.compile(r"amd|radeon|instinct|rx|pro|ai|graphics|gpu|series|oam|vf|nvidia|geforce|tesla|[0-9]+gb?")
_SUFFIX = re.compile(r"x[a-z]{1,3}|gre|ti|super", re.I)
_LONGEST_NAME = 8  # words


@dataclass(frozen=True)
class Item:
    """One entry of a list, and what it stands for."""

    text: str
    targets: tuple[Target, ...]
    family: bool = False  # it names a group, so a member that cannot be built may be left out

    @property
    def is_native(self) -> bool:
        return self.text.lower() in NATIVE


def parse_targets(text: str, origin: str = "the targets") -> tuple[Target, ...]:
    """The targets that `text` names, as a list that the compiler accepts. Raises BuildError for a bad entry."""
    items = read_items(text, origin)
    if native := next((item for item in items if item.is_native), None):
        raise BuildError(Problem(f"{origin} cannot be {native.text!r} here", f"name a target, such as {EXAMPLES}"))
    return merged((target for item in items for target in item.targets), Findings())


def read_items(text: str, origin: str, *, also_known: Collection[str] = (), cuda: bool = False) -> list[Item]:
    """Split and resolve a list. `also_known` are the compiler's processors; with `cuda`, a bare 90a is sm_90a."""
    findings, items = Findings(), []
    for piece in _SEPARATORS.split(_DECORATIONS.sub(" ", text)):
        for name in _names(piece.split()):
            with findings.collecting():
                items.append(_resolve(name, origin, also_known, cuda))
    if not items and not findings.problems:
        findings.refuse(f"{origin} is {text!r}, which names no target", f"name one, such as {EXAMPLES}")
    findings.raise_problems()
    return items


def merged(targets: Iterable[Target], findings: Findings) -> tuple[Target, ...]:
    """Drop repeats. clang wants every ID of a processor to name the same features, so keep those that all name."""
    by_processor: dict[str, list[Target]] = {}
    for target in targets:
        by_processor.setdefault(target.processor, []).append(target)
    result: list[Target] = []
    for processor, group in by_processor.items():
        shared = [name for name in group[0].features if all(name in target.features for target in group)]
        ids = dict.fromkeys(_with_features(processor, {name: each.features[name] for name in shared}) for each in group)
        if covered := [target.id for target in group if target.id not in ids]:
            findings.note(f"{', '.join(covered)} is built as {', '.join(ids)}, which loads in either mode")
        result += [replace(group[0], id=id, ptx=any(target.ptx for target in group)) for id in ids]
    return tuple(result)


def _with_features(processor: str, features: dict[str, str]) -> str:
    return ":".join([processor, *(name + sign for name, sign in sorted(features.items()))])


def _product_key(name: str) -> str:
    words = [word for word in re.split(r"[\s_-]+", name.lower()) if not _BRANDING.fullmatch(word)]
    return re.sub(r"^(?:amd|radeon|instinct|rx|pro)+", "", "".join(words).replace("+", ""))


_PRODUCT_KEYS = {_product_key(name): (name, id) for id, names in PRODUCTS.items() for name in names}


def _names(words: list[str]) -> Iterator[str]:
    """Group words into names. A space may separate two targets, or be part of one name, so the longest name wins."""
    while words:
        lengths = range(min(len(words), _LONGEST_NAME), 1, -1)
        length = next((n for n in lengths if _is_one_name(words[:n])), None) or _unknown_length(words)
        if 1 < length < len(words) and _SUFFIX.fullmatch(words[length]):  # one that this product does not come with
            length += 1
        yield " ".join(words[:length])
        words = words[length:]


def _is_one_name(words: list[str]) -> bool:
    if all(word.isdigit() for word in words):
        return False
    split_label = len(words) == 2 and words[0].lower() in ("gfx", "sm", "rdna", "cdna", "gcn") and words[1][0].isdigit()
    return split_label or _product_key(" ".join(words)) in _PRODUCT_KEYS


def _unknown_length(words: list[str]) -> int:
    """How many words make up a name that is no known product, so that `RX 7950 XTX` is reported whole."""
    if not _BRANDING.fullmatch(words[0].lower()):
        return 1
    if all(family_members(word.lower()) for word in words[:2]):  # "instinct radeon"
        return 1
    starts_another = (n for n, word in enumerate(words) if n and re.match(r"gfx|sm_|[cr]dna", word, re.I))
    return next(starts_another, len(words))


def _resolve(text: str, origin: str, also_known: Collection[str], cuda: bool) -> Item:
    name, *features = text.lower().replace(" ", "").split(":")
    if name in NATIVE:
        return Item(text, ())
    if name in CUDA_ARCHITECTURES:
        return Item(text, tuple(filter(None, map(_cuda_target, CUDA_ARCHITECTURES[name]))), family=True)
    processor = _processor(name, also_known) or _PRODUCT_KEYS.get(_product_key(text.partition(":")[0]), ("", ""))[1]
    nvidia = _cuda_target(name if cuda and name.startswith("90") else processor or name)
    if nvidia and not features:
        return Item(text, (nvidia,))
    members = family_members(name.replace("_", "-"))
    processors = [processor] if processor else [member for member in members if not PROCESSORS[member].rare] or members
    if nvidia or not processors:
        raise BuildError(_unknown(text, origin))
    targets = tuple(Target.of(_with_features(each, _features(each, features, text, origin))) for each in processors)
    return Item(text, targets, family=not processor)


def _processor(name: str, also_known: Collection[str]) -> str | None:
    if version := re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", name):
        name = processor_of_version(*map(int, version.groups()))
    name = "gfx" + re.sub(r"^gfx[-_]?", "", name).replace("_", "-")
    return name if name in PROCESSORS or name in GENERICS or name in also_known else None


def _cuda_target(name: str) -> Target | None:
    match = re.fullmatch(r"(sm_?|compute_)?([3-9]|1[0-9])\.?([0-9][af]?)(\+ptx|-real|-virtual)?", name)
    if not match:
        return None
    return Target.of(f"sm_{match[2]}{match[3]}", ptx=match[1] == "compute_" or match[4] in ("+ptx", "-virtual"))


def _features(processor: str, written: list[str], text: str, origin: str) -> dict[str, str]:
    allowed, features = features_of(processor), dict[str, str]()
    for feature in filter(None, written):
        name, sign = feature[:-1], feature[-1]
        if name not in allowed or sign not in "+-":
            choices = ", ".join(f"{processor}:{each}{sign}" for each in allowed for sign in "+-")
            fix = f"write {processor}" + (f", which loads in every mode, or one of {choices}" if choices else "")
            raise BuildError(Problem(f"{origin} has {text!r}, but {processor} has no feature {feature!r}", fix))
        if features.setdefault(name, sign) != sign:
            fix = f"write {processor}, which loads in either mode"
            raise BuildError(Problem(f"{origin} has {text!r}, which turns {name} both on and off", fix))
    return features


def _unknown(text: str, origin: str) -> Problem:
    name = text.lower().partition(":")[0]
    product = difflib.get_close_matches(_product_key(name), _PRODUCT_KEYS, n=3, cutoff=0.75)
    if re.fullmatch(r"gfx[0-9a-f]+[x*]+(-\w+)?", name):
        labels = dict.fromkeys(f"{each[:-1]}X" for each, facts in PROCESSORS.items() if not facts.rare)
        return Problem(f"{origin} has {text!r}, which is not a family of GPUs", f"use one of {', '.join(labels)}")
    if processor := _nearest_processor(name):
        fix = f"did you mean {described(processor)}?"
    elif product:
        fix = f"did you mean {' or '.join('{} ({})'.format(*_PRODUCT_KEYS[key]) for key in product)}?"
    else:
        fix = f"write targets such as {EXAMPLES}; `rocmbuild doctor` lists the GPUs of a machine"
    return Problem(f"{origin} has {text!r}, which is not a GPU target", fix)


def _nearest_processor(name: str) -> str | None:
    name = re.sub(r"(?<=[0-9])o|o(?=[0-9])", "0", name)

    def likeness(candidate: str) -> tuple[bool, float, bool]:
        rare = candidate in PROCESSORS and PROCESSORS[candidate].rare
        return sorted(candidate) == sorted(name), difflib.SequenceMatcher(None, name, candidate).ratio(), not rare

    same_number = [each for each in PROCESSORS if each[3:] == re.sub(r"^\D+", "", name) and name[0] in "gfx"]
    best = max(same_number or [*PROCESSORS, *GENERICS], key=likeness)
    return best if same_number or likeness(best)[1] >= 0.65 else None
