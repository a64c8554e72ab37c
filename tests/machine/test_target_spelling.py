"""Lists of targets, as people write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmbuild.errors import BuildError
from rocmbuild.targets import GENERICS, PROCESSORS, Support, Target, parse_targets, read_items
from rocmbuild.targets.facts import PRODUCTS


def ids(text):
    return " ".join(target.id + "+PTX" * target.ptx for target in parse_targets(text, "GPU_ARCHS"))


@pytest.mark.parametrize(
    "text",
    [
        "gfx942;gfx950",
        "gfx942,gfx950",
        "gfx942 gfx950",
        " gfx942 ;; gfx950; ",
        "GFX942\tGfx950\r\n",
        "'gfx942;gfx950'",
        '"gfx942" "gfx950"',
        "['gfx942', 'gfx950']",
        "\u201cgfx942\u201d,\u00a0gfx950",
        "gfx942\\;gfx950",
        "gfx942:gfx950",
        "gfx942+gfx950",
        "gfx942|gfx950|gfx942",
        "--offload-arch=gfx942 --offload-arch=gfx950",
        "amdgcn-amd-amdhsa--gfx942 gfx_950",
        "gfx 942 950",
        "9.4.2, 9.5.0",
        "MI300X MI355X",
        "AMD Instinct MI300X OAM, mi-350x",
        "cdna3 CDNA 4",
        "gfx94X-dcgpu;gfx950-all",
    ],
)
def test_separators_case_quotes_and_repeats(text):
    assert ids(text) == "gfx942 gfx950"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RX 7900 XTX", "gfx1100"),
        ("rx7900xtx", "gfx1100"),
        ("AMD Radeon(TM) RX 7900 XTX 24GB", "gfx1100"),
        ("Radeon PRO W7900 gfx90a RX 9070 XT", "gfx1100 gfx90a gfx1201"),
        ("RX 7700 XT RX 7700S", "gfx1101 gfx1102"),
        ("RX 6800 RX 6800M", "gfx1030 gfx1031"),
        ("AMD Radeon 780M Graphics", "gfx1103"),
        ("Strix Halo; Ryzen AI Max+ 395", "gfx1151"),
        ("AMD Instinct MI250X/MI250", "gfx90a"),
        ("MI300X:xnack-", "gfx942:xnack-"),
        ("polaris10", "gfx803"),
        ("90a 9.0.10", "gfx90a"),
        ("gfx94x", "gfx942"),
        ("gfx110X-dgpu", "gfx1100 gfx1101 gfx1102"),
        ("gfx110X-all", "gfx1100 gfx1101 gfx1102 gfx1103"),
        ("gfx103X-igpu", "gfx1033 gfx1035 gfx1036"),
        ("gfx101X", "gfx1010 gfx1011 gfx1012"),
        ("gfx115x", "gfx1150 gfx1151 gfx1152 gfx1153"),
        ("gfx120*", "gfx1200 gfx1201"),
        ("dcgpu-all", "gfx908 gfx90a gfx942 gfx950 gfx1250"),
        ("Instinct", "gfx908 gfx90a gfx942 gfx950 gfx1250"),
        ("RDNA4", "gfx1200 gfx1201"),
        ("gfx11-generic gfx1100", "gfx11-generic gfx1100"),
        ("GFX10_3_GENERIC", "gfx10-3-generic"),
        ("gfx1250-strict", "gfx1250-strict"),
        ("gfx90a:XNACK-:sramecc+", "gfx90a:sramecc+:xnack-"),
        ("gfx90a:xnack+;gfx90a:xnack-", "gfx90a:xnack+ gfx90a:xnack-"),
        ("gfx90a:xnack+;gfx90a", "gfx90a"),
        ("gfx90a:xnack+:sramecc+ gfx90a:xnack-", "gfx90a:xnack+ gfx90a:xnack-"),
        ("sm_90 SM90a", "sm_90 sm_90a"),
        ("8.0 8.6+PTX;12.0", "sm_80 sm_86+PTX sm_120"),
        ("sm_90 compute_90", "sm_90+PTX"),
        ("80-real;90-virtual", "sm_80 sm_90+PTX"),
        ("Ampere", "sm_80 sm_86+PTX"),
        ("NVIDIA GeForce RTX 4090, H100", "sm_89 sm_90"),
    ],
)
def test_products_families_generics_features_and_cuda(text, expected):
    assert ids(text) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("gxf1032", "did you mean gfx1032 (RX 6600)?"),
        ("gtx1100", "did you mean gfx1100"),
        ("gfx9oa", "did you mean gfx90a"),
        ("gfx924", "did you mean gfx942"),
        ("gfx11generic", "did you mean gfx11-generic"),
        ("RX 7900 XXT", "'RX 7900 XXT', which is not a GPU target\n  fix: did you mean RX 7900"),
        ("MI301X", "MI300X (gfx942)"),
        ("gfx99x", "not a family of GPUs"),
        ("gfx000", "'gfx000', which is not a GPU target"),
        ("AMD Radeon Graphics", "not a GPU target"),
        ("gfx1100:xnack+", "gfx1100 has no feature 'xnack+'"),
        ("gfx90a:xnack", "gfx90a:xnack+, gfx90a:xnack-"),
        ("gfx90a:xnack+:xnack-", "both on and off"),
        ("sm_90:xnack+", "not a GPU target"),
        (";,", "names no target"),
        ("native", "cannot be 'native' here"),
    ],
)
def test_a_bad_entry_is_named_with_its_origin_and_a_fix(text, said):
    with pytest.raises(BuildError) as error:
        ids(text)
    assert said in str(error.value)
    assert "GPU_ARCHS" in str(error.value)


def test_every_bad_entry_is_reported_at_once():
    with pytest.raises(BuildError) as error:
        ids("gxf942 gfx1100 gfx11000")
    assert [problem.what.split("'")[1] for problem in error.value.problems] == ["gxf942", "gfx11000"]


def test_every_product_name_reads_back_as_its_own_processor():
    assert {name: ids(name) for names in PRODUCTS.values() for name in names} == {
        name: processor for processor, names in PRODUCTS.items() for name in names
    }


def test_a_processor_newer_than_our_table_is_taken_from_the_compiler():
    (item,) = read_items("gfx1399", "x", also_known={"gfx1399"})
    assert item.targets == (Target("gfx1399", 32),)


def test_a_bare_90a_follows_the_platform():
    assert read_items("90a", "x", cuda=True)[0].targets[0].id == "sm_90a"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"gfx0129a:+-;, .'*X", "gfx90a", "xnack", "RX", "sm_", "generic", "\0", "é"])))
def test_any_text_is_read_or_refused_and_what_is_read_is_canonical(pieces):
    try:
        targets = parse_targets("".join(pieces))
    except BuildError:
        return
    assert [target.id for target in parse_targets(";".join(each.id for each in targets))] == [t.id for t in targets]


def test_the_width_comes_from_the_target():
    widths = {name: Target.of(name).warp_size for name in (*PROCESSORS, *GENERICS)}
    assert widths == {name: 64 if name[3] in "89" else 32 for name in widths}


@pytest.mark.parametrize(
    ("built", "gpu", "loads"),
    [
        ("gfx90a", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", False),
        ("gfx1030", "gfx1031", False),
        ("gfx11-generic", "gfx1151", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx12-generic", "gfx1250", False),
        ("8.0", "8.9", True),
        ("8.6", "8.0", False),
        ("8.6", "9.0", False),
        ("8.6+PTX", "9.0", True),
        ("9.0a+PTX", "10.0", False),
    ],
)
def test_which_gpus_load_a_target(built, gpu, loads):
    assert parse_targets(built)[0].runs_on(parse_targets(gpu)[0]) is loads


@pytest.mark.parametrize(
    ("entries", "admitted", "refused"),
    [
        (["instinct"], "gfx90a:xnack- gfx942 gfx941 gfx9-4-generic", "gfx1100 gfx906 gfx9-generic sm_90"),
        (["gfx11", "rdna4"], "gfx1151 gfx1154 gfx1201 gfx11-generic", "gfx1030 gfx1250"),
        (["gfx1100"], "gfx1100", "gfx1101 gfx11-generic"),
        (["gfx10-3-generic"], "gfx1031 gfx10-3-generic", "gfx1010"),
        (["gfx90a:xnack-"], "gfx90a:xnack-", "gfx90a:xnack+"),
        (["mfma", "sm_80+"], "gfx908 sm_80 sm_120", "gfx1250 sm_75"),
        (["rocm"], "gfx803 gfx1310", "sm_90"),
        (["cuda"], "sm_70", "gfx942"),
    ],
)
def test_supported_targets(entries, admitted, refused):
    support = Support.read(entries, "x")
    assert [name for name in f"{admitted} {refused}".split() if support.admits(Target.of(name))] == admitted.split()
