"""Opt-in glue that makes other people's code use these kernels."""

import importlib.util
import warnings

from .aliases import PACKAGES, install, is_installed


def enable(*, replace: bool = False) -> None:
    """Serve `causal_conv1d`, `flash_attn` and the ops of `mamba_ssm` in this process, and tell transformers.

    Mamba-like models then use the scan and the convolution. Attention is chosen per model, with
    `attn_implementation="rocmbuild"`. No file is written.

    Args:
        replace: also hide a package of one of those names that is installed. By default it is kept, with a warning.
    """
    served = []
    for package in PACKAGES:
        if is_installed(package) and not replace:
            message = (
                f"{package} is installed, so it is used in place of rocmbuild-kernels; enable(replace=True) hides it"
            )
            warnings.warn(message, stacklevel=2)
        else:
            install(package)
            served.append(package)
    if importlib.util.find_spec("transformers"):
        _tell_transformers(served)


def _tell_transformers(served: list[str]) -> None:
    try:
        from . import huggingface
    except ImportError as error:
        message = f"transformers is too old or broken to be offered rocmbuild's attention; upgrade it ({error})"
        warnings.warn(message, stacklevel=3)
        return
    huggingface.register_attention()
    huggingface.rebind_imported_models(served)
