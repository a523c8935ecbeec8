"""Libraries' exceptions that a setting has caused, as errors that name the setting."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.gpu import explaining_memory

MEMORY_ADVICE = (
    "Try activation_checkpointing=true, precision=bf16, more devices, or a smaller batch_size or image_size."
)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Within the block, such an exception becomes an `InpaintlabError`. Any other keeps its traceback."""
    try:
        with explaining_memory(MEMORY_ADVICE):
            yield
    except MisconfigurationException as error:
        raise InpaintlabError(str(error)) from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on metric"):
            raise InpaintlabError(str(error)) from error
        if "does not have a deterministic implementation" in str(error):
            raise InpaintlabError(f"deterministic=true is not possible: {str(error).partition(', but')[0]}") from error
        raise
