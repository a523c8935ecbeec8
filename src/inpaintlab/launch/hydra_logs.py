"""Where Hydra's logging meets ours."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hydra.core.hydra_config import HydraConfig

from inpaintlab import logs


@contextmanager
def as_the_job_asks() -> Iterator[None]:
    """The handlers of `hydra/job_logging=NAME` take the console's place. `hydra.verbose` needs one too."""
    hydra = HydraConfig.get()
    if hydra.verbose:
        logging.basicConfig()
    with logs.to_console(), ExitStack() as stack:
        if hydra.job_logging["root"] is not None:
            for handler in logs.PACKAGE.handlers:
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
            stack.callback(setattr, logs.PACKAGE, "propagate", logs.PACKAGE.propagate)
            logs.PACKAGE.propagate = True
        yield


@contextmanager
def showing(name: str) -> Iterator[None]:
    """Another logger's messages go where ours do."""
    logger = logging.getLogger(name)
    logger.setLevel(logging.INFO)
    with ExitStack() as stack:
        for handler in logs.PACKAGE.handlers:
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
