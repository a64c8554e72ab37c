"""Which targets a build gets, and which are refused for their compiler, wave size or extension."""

import pytest
from pretend import KNOWN, extension

from rocmbuild.errors import Findings
from rocmbuild.fit import choose

VARIABLES = [
    "ROCMBUILD_TARGETS",
    "PYTORCH_ROCM_ARCH",
    "HIP_ARCHITECTURES",
    "GPU_ARCHS",
    "GPU_TARGETS",
    "AMDGPU_TARGETS",
]
GFX90A, GFX942, GFX1031, GFX1036, GFX1100, GFX1151, GFX1153 = 90010, 90402, 100301, 100306, 110000, 110501, 110503
OLD_COMPILER = [name for name in KNOWN if name != "gfx1153"]


@pytest.mark.parametrize("variable", VARIABLES)
def test_each_variable_gives_exactly_its_targets_with_no_gpu(box, variable):
    outcome = box.fit(**{variable: "gfx942;gfx950"})
    assert (outcome.fit.platform, outcome.targets, outcome.warnings) == ("rocm", ["gfx942", "gfx950"], "")


def test_a_misspelling_is_one_problem_that_names_the_variable(box):
    outcome = box.fit(PYTORCH_ROCM_ARCH="gxf1032")
    assert len(outcome.findings.problems) == 1
    assert "PYTORCH_ROCM_ARCH has 'gxf1032'" in outcome.refusal
    assert "did you mean gfx1032" in outcome.refusal


def test_a_family_is_expanded_and_printed(box):
    outcome = box.fit(GPU_TARGETS="gfx120X")
    assert outcome.targets == ["gfx1200", "gfx1201"]
    assert "gfx120X in GPU_TARGETS stands for gfx1200, gfx1201" in outcome.notes


@pytest.mark.parametrize("variables", [{}, {"HIP_ARCHITECTURES": "native"}, {"GPU_ARCHS": "gfx942;NATIVE"}])
def test_no_gpu_and_no_target_shows_how_to_name_one(box, variables):
    outcome = box.fit(**variables)
    assert "no GPU was found" in outcome.refusal
    assert "ROCMBUILD_TARGETS=gfx942" in outcome.refusal.splitlines()[-1]


def test_the_default_is_the_gpus_present_and_nothing_more(box):
    box.gpus(GFX942, GFX942)
    assert box.fit().targets == ["gfx942"]
    assert box.fit(GPU_ARCHS="native,gfx1100").targets == ["gfx942", "gfx1100"]


def test_a_named_target_is_built_whatever_gpu_is_present(box):
    box.gpus(GFX1100)
    outcome = box.fit(ROCMBUILD_TARGETS="gfx942")
    assert [(target.id, target.warp_size) for target in outcome.fit.targets] == [("gfx942", 64)]
    assert "leaves out gfx1100" in outcome.warnings
    assert box.fit(ROCMBUILD_TARGETS="gfx11-generic").warnings == ""


def test_the_override_decides_the_target(box):
    box.gpus(GFX1031)
    outcome = box.fit(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert outcome.targets == ["gfx1030"]
    assert "presented as gfx1030 by HSA_OVERRIDE_GFX_VERSION" in outcome.notes
    outcome = box.fit(HSA_OVERRIDE_GFX_VERSION="10.3.0", PYTORCH_ROCM_ARCH="gfx1031")
    assert outcome.targets == ["gfx1031"]
    assert "leaves out gfx1030, which a GPU of this machine needs (because of HSA_OVERRIDE" in outcome.warnings


def test_the_override_serves_in_a_container_with_no_gpu(box):
    assert box.fit(HSA_OVERRIDE_GFX_VERSION="9.0.10").targets == ["gfx90a"]
    assert "leaves out gfx90a" in box.fit(HSA_OVERRIDE_GFX_VERSION="9.0.10", GPU_ARCHS="gfx942").warnings


@pytest.mark.parametrize("value", ["", "  ", "''", "0.0.0"])
def test_an_empty_override_is_unset(box, value):
    box.gpus(GFX1031)
    assert box.fit(HSA_OVERRIDE_GFX_VERSION=value).targets == ["gfx1031"]


@pytest.mark.parametrize("value", ["gfx1030", "10.3", "9.0.a", "10.9.9"])
def test_a_malformed_override_is_refused_where_it_decides(box, value):
    box.gpus(GFX1031)
    assert f"HSA_OVERRIDE_GFX_VERSION is '{value}'" in box.fit(HSA_OVERRIDE_GFX_VERSION=value).refusal
    named = box.fit(HSA_OVERRIDE_GFX_VERSION=value, GPU_ARCHS="gfx1031")
    assert named.targets == ["gfx1031"]
    assert value in named.warnings


def test_a_target_too_new_for_the_compiler(bare):
    bare.rocm(hip="6.3.42134", processors=OLD_COMPILER)
    refusal = bare.fit(GPU_ARCHS="gfx1100;gfx1153").refusal
    assert "clang 19.0.0 (HIP 6.3.42134" in refusal
    assert "cannot compile for gfx1153 (from GPU_ARCHS)" in refusal


def test_one_that_was_only_implied_is_dropped_with_a_warning(bare):
    bare.rocm(processors=OLD_COMPILER)
    outcome = bare.fit(GPU_ARCHS="gfx115x")
    assert outcome.targets == ["gfx1150", "gfx1151", "gfx1152"]
    assert "not building for gfx1153" in outcome.warnings
    bare.gpus(GFX1153)
    assert "cannot compile for gfx1153" in bare.fit().refusal
    bare.gpus(GFX1153, GFX1100)
    assert bare.fit().targets == ["gfx1100"]


def test_a_target_without_bitcode_is_beyond_the_toolchain(box):
    box.write("opt/rocm-6.4.1/amdgcn/bitcode/oclc_isa_version_942.bc")
    assert box.fit(GPU_ARCHS="gfx942").targets == ["gfx942"]
    assert "cannot compile for gfx950" in box.fit(GPU_ARCHS="gfx950").refusal


def test_a_retired_target_points_to_its_successor(box):
    assert "write gfx942" in box.fit(GPU_ARCHS="gfx940").refusal


def test_generic_targets_need_a_runtime_that_loads_them(box):
    assert box.fit(GPU_ARCHS="gfx12-generic").targets == ["gfx12-generic"]
    box.torch("2.5.1+rocm6.2", hip="6.2.41133-dd7f95766")
    assert "name the processors: gfx1200, gfx1201" in box.fit(GPU_ARCHS="gfx12-generic").refusal


def test_both_widths_go_into_one_build(box):
    outcome = box.fit(GPU_ARCHS="gfx942;gfx1100;gfx1250")
    assert [target.warp_size for target in outcome.fit.extensions[0][1]] == [64, 32, 32]


def test_a_fixed_width_refuses_the_other(box):
    refusal = box.fit(extension(warp_size=32), GPU_ARCHS="gfx942;gfx1100").refusal
    assert "demo._C needs 32 lanes in a wave, but gfx942 (from GPU_ARCHS) has 64" in refusal
    assert "gfx1100" not in refusal
    assert box.fit(extension(warp_size=32), GPU_ARCHS="gfx1100;gfx1201").targets == ["gfx1100", "gfx1201"]


@pytest.mark.parametrize("target", ["gfx1100", "gfx1250"])
def test_the_wave64_flag_is_a_fixed_width(box, target):
    wide = extension(device_flags=("-mwavefrontsize64",))
    assert "needs 64 lanes" in box.fit(wide, GPU_ARCHS=target).refusal
    assert box.fit(wide, GPU_ARCHS="gfx942").targets == ["gfx942"]


def test_an_unsupported_target_names_extension_target_and_support(box):
    instinct = extension(supported_targets=("gfx90a", "gfx942"), advice="use the Triton version")
    refusal = box.fit(instinct, GPU_ARCHS="gfx942;gfx1100").refusal
    assert "demo._C does not support gfx1100 (from GPU_ARCHS); it supports gfx90a, gfx942" in refusal
    assert "use the Triton version" in refusal
    assert "does not support gfx1200" in box.fit(instinct, GPU_ARCHS="gfx942;rdna4").refusal


def test_an_optional_extension_gets_the_targets_it_supports_or_is_skipped(box):
    both = extension("demo.core"), extension("demo.mfma", supported_targets=("instinct",), optional=True)
    outcome = box.fit(*both, GPU_ARCHS="gfx1100")
    assert outcome.targets == ["gfx1100"]
    assert [each.name for each, _ in outcome.fit.extensions] == ["demo.core"]
    assert "leaving out the optional demo.mfma" in outcome.warnings
    outcome = box.fit(*both, GPU_ARCHS="gfx1100 gfx942")
    assert [[target.id for target in targets] for _, targets in outcome.fit.extensions] == [
        ["gfx1100", "gfx942"],
        ["gfx942"],
    ]


def test_a_misspelt_supported_target_is_refused(box):
    refusal = box.fit(extension(supported_targets=("gxf942",)), GPU_ARCHS="gfx942").refusal
    assert "supported-targets of demo._C has 'gxf942'" in refusal


@pytest.mark.parametrize("supported", [(), ("gfx110x",)])
def test_an_integrated_gpu_beside_a_card(box, supported):
    box.gpus(GFX1100, GFX1036)
    outcome = box.fit(extension(supported_targets=supported))
    assert outcome.targets == ["gfx1100"]
    assert "gfx1036" in outcome.warnings
    assert "HIP_VISIBLE_DEVICES" in outcome.warnings


def test_an_integrated_gpu_is_built_for_when_named_or_when_it_presents_as_the_card(box):
    box.gpus(GFX1031, GFX1036)
    assert box.fit(ROCMBUILD_TARGETS="native,gfx1036").targets == ["gfx1031", "gfx1036"]
    outcome = box.fit(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert (outcome.targets, outcome.warnings) == (["gfx1030"], "")


def test_an_integrated_gpu_alone_or_a_capable_one_is_built_for(box):
    box.gpus(GFX1036)
    assert box.fit().targets == ["gfx1036"]
    assert "does not support gfx1036" in box.fit(extension(supported_targets=("rdna3",))).refusal
    box.gpus(GFX1151, GFX1100)
    assert box.fit().targets == ["gfx1151", "gfx1100"]
    assert box.fit(extension(supported_targets=("rdna3",))).targets == ["gfx1100"]


def test_hidden_gpus_are_built_for_only_if_all_are_hidden(box):
    box.gpus(GFX90A, GFX942)
    assert box.fit(HIP_VISIBLE_DEVICES="1").targets == ["gfx942"]
    outcome = box.fit(HIP_VISIBLE_DEVICES="")
    assert outcome.targets == ["gfx90a", "gfx942"]
    assert "HIP_VISIBLE_DEVICES hides every GPU" in outcome.warnings


def test_choose_serves_a_caller_without_extensions(box):
    box.torch()
    findings, variables = Findings(), {"GPU_ARCHS": "MI300X gfx942:xnack-"}
    platform, targets = choose(box.settings(**variables), box.detect(**variables), findings, needs_torch=True)
    assert (platform, [target.id for target in targets], findings.problems) == ("rocm", ["gfx942"], [])
    assert "gfx942:xnack- is built as gfx942, which loads in either mode" in findings.notes
